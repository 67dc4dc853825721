"""`load`, and the arrays that its model gives."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, UserError, export, load, predict, train
from imgclsmob_tp.models import predictor, towers


@pytest.fixture
def files(colours):
    return [colours / "val" / name / "000.jpg" for name in ("red", "blue", "green")]


def test_it_answers_as_predict_does(trained, files):
    model, answers = load(trained), predict(str(trained), files, embeddings=True)
    expected = [
        [{top["label"]: top["probability"] for top in each["top"]}[name] for name in model.classes] for each in answers
    ]
    for inputs in (files, {"path": files}, [*map(Image.open, files)], np.stack([*map(Image.open, files)])):
        assert model.predict(inputs).tolist() == ["red", "blue", "green"]
        np.testing.assert_allclose(model.predict_proba(inputs), expected, atol=1e-4)
        np.testing.assert_allclose(model.embed(inputs), [each["embedding"] for each in answers], atol=1e-5)
    assert (model.predict([]).shape, model.predict_proba([]).shape) == ((0,), (0, 3))


def test_the_network_is_built_once(trained, files, monkeypatch):
    built, build = [], towers.Towers
    monkeypatch.setattr(predictor, "compiled_for", lambda *_: None)
    monkeypatch.setattr(towers, "Towers", lambda *arguments: built.append(1) or build(*arguments))
    Path("model.safetensors").write_bytes((trained / "best.safetensors").read_bytes())
    model = load("model.safetensors")
    Path("model.safetensors").unlink()
    assert model.predict(files[0]).tolist() == ["red"]
    with pytest.raises(UserError, match=r"1 of the 4 images: missing\.jpg"):
        model.predict([*files, "missing.jpg"])
    assert model.predict(files).tolist() == ["red", "blue", "green"]
    assert built == [1]


@pytest.mark.slow
def test_an_export_and_an_ensemble_have_no_features(trained, files):
    export(Config(resume=trained), "onnx", "model.onnx")
    for model in (load("model.onnx"), load(trained, ensemble=trained / "last.safetensors")):
        assert model.predict(files).tolist() == ["red", "blue", "green"]
        with pytest.raises(UserError, match="no embeddings"):
            model.embed(files)


def fitted(tiny_settings, colours, labels, **settings):
    images = [np.asarray(Image.open(file)) / 255 for file in sorted((colours / "val").glob("*/*.jpg"))[:16]]
    data = {"data_dir": (images, labels), "val_fraction": 0.25, "num_epochs": 1, "pixel_range": "0,1"}
    folder = train(Config(**tiny_settings | data | settings)).folder
    return load(folder), images, predict(folder, images)


def test_targets_stand_side_by_side(tiny_settings, colours):
    labels = {"age": np.arange(16.0), "kind": [3, 10] * 8, "wear": ["low", "high"] * 8}
    model, images, answers = fitted(
        tiny_settings, colours, labels, target=["age:number", "kind", "wear:grade=low,high"]
    )
    assert model.targets == ["age", "kind", "wear"]
    assert [sorted(each) for each in model.classes] == [[], [3, 10], ["high", "low"]]
    assert model.predict(images).tolist() == [
        [pytest.approx(each["age"]["value"]), int(each["kind"]["top"][0]["label"]), each["wear"]["top"][0]["label"]]
        for each in (answer["targets"] for answer in answers)
    ]
    assert [each.shape for each in model.predict_proba(images)] == [(16, 0), (16, 2), (16, 2)]


def test_several_labels_are_an_indicator_matrix(tiny_settings, colours):
    model, images, answers = fitted(tiny_settings, colours, [["a"], ["a", "b"], [], ["c"]] * 4, multi_label=True)
    assert model.predict(images).tolist() == [[name in each["labels"] for name in "abc"] for each in answers]
    assert (model.classes.tolist(), model.predict_proba(images).shape) == (["a", "b", "c"], (16, 3))


@pytest.mark.parametrize(("model", "message"), [("runs/none", "runs/none"), (3, "not int")])
def test_what_is_no_model_is_refused(model, message):
    with pytest.raises(UserError, match=message):
        load(model)


def test_an_image_that_is_still_its_file_answers_as_that_file_and_stays_unloaded(trained, colours):
    path = colours / "val/red/000.jpg"
    model, image = load(trained), Image.open(path)
    np.testing.assert_array_equal(model.predict_proba([image]), model.predict_proba([path]))
    assert image.tile
    image.paste((40, 40, 220), (0, 0, *image.size))
    assert list(model.predict([image])) == ["blue"]
