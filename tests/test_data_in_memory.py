"""Tables and images that a program holds give what their files give."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from imgclsmob_tp import Config, UserError, check, predict, train
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.resolve import resolve_data
from tests.support import distance, weights

CLASSES = ["red", "green", "blue"]


@pytest.fixture
def rows(colours):
    """Paths from the working folder, and not in the order of their names."""
    shutil.copytree(colours / "train", "photos")
    files = sorted((str(path) for path in Path("photos").glob("*/*") if is_image_name(path.name)), reverse=True)
    return {"file": files, "label": [Path(file).parent.name for file in files]}


def described(columns):
    """As Hugging Face's `datasets` stores an Image and a ClassLabel."""
    features = {"image": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": CLASSES}}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def hugging_face(rows, is_embedded):
    cells = [{"bytes": Path(file).read_bytes() if is_embedded else None, "path": file} for file in rows["file"]]
    return described({"image": cells, "kind": [CLASSES.index(label) for label in rows["label"]]})


def parts(**settings):
    """Each part's keys with their labels."""
    found = resolve_data(Config(**settings)).parts
    return {
        part: [(source.key(at), source.targets.label_texts(label)) for at, label in enumerate(labels_of(source))]
        for part, source in found.items()
    }


def labels_of(source):
    return source.labels_of(np.arange(len(source)))


TABLES = {
    "dict": lambda rows: rows,
    "paths": lambda rows: rows | {"file": [*map(Path, rows["file"])]},
    "arrow": pa.table,
    "pandas": lambda rows: pd.DataFrame(rows, index=range(len(rows["file"]), 0, -1)),
    "pandas with categories": lambda rows: pd.DataFrame(rows).astype({"label": "category"}).set_index("file"),
    "polars": pl.DataFrame,
    "batch": pa.record_batch,
    "images by path": lambda rows: hugging_face(rows, is_embedded=False),
    "embedded images": lambda rows: hugging_face(rows, is_embedded=True),
    "pillow": lambda rows: {"image": [*map(Image.open, rows["file"])], "label": rows["label"]},
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_split_and_predicted_as_its_file_is(kind, rows, trained):
    pq.write_table(pa.table(rows), "saved.parquet")
    table, model = TABLES[kind](rows), Config(resume=trained, num_data_workers=0, top_k="1")
    assert parts(train_data=table, val_fraction=0.25) == parts(train_data="saved.parquet", val_fraction=0.25)
    found = predict(model, table)
    assert [each["file"] for each in found] == rows["file"]
    assert found == predict(model, "saved.parquet")


def test_paths_start_at_the_working_folder_of_the_call(rows):
    config = Config(data_dir=(rows["file"], np.array(rows["label"])), val_fraction=0.25, num_data_workers=0)
    first = Path(rows["file"][0]).read_bytes()
    os.chdir("photos")
    assert resolve_data(config).open("train").read(0) == first
    assert not check(config)["failures"]


def test_tables_are_joined_and_give_every_part(rows):
    first, second, third = ({name: cells[at::3] for name, cells in rows.items()} for at in range(3))
    found = parts(train_data=[first, (second["file"], second["label"])], val_data=pa.table(third))
    assert [key for key, _ in found["train"]] == first["file"] + second["file"]
    assert [key for key, _ in found["val"]] == third["file"]
    assert len(resolve_data(Config(train_data=first, val_data=second, test_data=third)).parts_and_test()["test"]) == 16


@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3), (9, 7, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_arrays_keep_their_values(shape, dtype):
    import imagecodecs

    images = np.random.default_rng(0).uniform(0, 255, (4, *shape)).astype(dtype)
    source = resolve_data(Config(train_data=(images, [0, 1, 1, 0]), num_data_workers=0)).open("train")
    decode = imagecodecs.png_decode if dtype == np.uint8 else imagecodecs.tiff_decode
    np.testing.assert_array_equal([decode(source.read(index)) for index in range(4)], images)
    assert labels_of(source).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("has_pixels", [False, True])
def test_labels_of_every_kind(has_pixels, rows):
    images = [np.asarray(Image.open(file)) if has_pixels else file for file in rows["file"][:3]]

    def labels(given, **settings):
        return [label for _, label in parts(train_data=(images, given), **settings)["train"]]

    assert labels([["a", "b"], [], ["b"]], multi_label=True) == [("a", "b"), (), ("b",)]
    assert labels(np.array([[1, 1], [0, 0], [0, 1]]), multi_label=True) == [("0", "1"), (), ("1",)]
    assert labels(["a", 1, "a"]) == [("a",), ("1",), ("a",)]
    columns = {"age": np.array([1.5, np.nan, 3]), "kind": ["x", "y", None]}
    assert labels(columns, target=["age:number", "kind"]) == [("age=1.5", "kind=x"), ("kind=y",), ("age=3",)]


def test_a_stopped_run_continues_with_the_same_call(rows, tiny_settings):
    from tensorpack.callbacks import Callback
    from tensorpack.train import StopTraining

    class Stop(Callback):
        def _trigger_epoch(self):
            raise StopTraining

    def config(data, **others):
        return Config(**tiny_settings | {"data_dir": data, "val_fraction": 0.25, "batch_size": 12} | others)

    pq.write_table(pa.table(rows), "saved.parquet")
    stopped = train(config(rows), callbacks=[Stop()])
    assert len(stopped.metrics) == 1
    shutil.rmtree(Path(config(rows).data_dir).parent)
    continued = train(config(pa.table(rows)))
    assert (continued.folder, continued.metrics[:1], len(continued.metrics)) == (stopped.folder, stopped.metrics, 2)
    assert distance(weights(continued.folder), weights(train(config("saved.parquet")).folder)) == 0
    assert config(rows | {"label": rows["label"][::-1]}) != config(rows)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((4, 8, 8, 3), np.uint8), r"\(images, labels\)"),
        ([Image.new("RGB", (8, 8))], r"\(images, labels\)"),
        ((["a.jpg", "b.jpg"], ["cat"]), "2 under 'image', 1 under 'label'"),
        ((np.zeros((2, 3, 8, 8), np.uint8), [0, 1]), "channels last"),
        ({"train": pa.table({"file": ["a.jpg"]})}, r"data\['train'\]"),
        ({"file": [], "label": []}, "no rows"),
    ],
)
def test_bad_data_is_refused_at_once(given, message):
    with pytest.raises(UserError, match=message):
        Config(train_data=given)


def test_the_image_column_of_rows_to_predict_can_be_chosen(rows, trained):
    red, blue = (np.asarray(Image.open(rows["file"][at])) for at in (0, -1))
    table = {"left": [red], "right": [blue], "saved": rows["file"][:1]}
    for column, label in {"left": "red", "right": "blue", "saved": "red", "2": "blue"}.items():
        assert predict(Config(resume=trained, image_column=column), table)[0]["top"][0]["label"] == label
    with pytest.raises(UserError, match="several image columns: left, right"):
        predict(trained, table)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "I;16", "I", "F"])
def test_a_picture_keeps_its_values_and_which_way_is_up(mode):
    def picture():
        made = Image.fromarray(np.arange(0, 240, 10, np.uint8).reshape(4, 6)).convert(mode)
        made.getexif()[274] = 6
        return made

    config = Config(train_data=([picture()] * 2, ["a", "b"]), num_data_workers=0)
    stored = Image.open(io.BytesIO(resolve_data(config).open("train").read(0)))
    np.testing.assert_array_equal(ImageOps.exif_transpose(stored), np.rot90(picture(), -1))
    assert Config(train_data=([picture()] * 2, ["a", "b"])).train_data == config.train_data
