"""A real `Dataset` of Hugging Face's gives what its files give."""

from pathlib import Path

import datasets
import pytest

from imgclsmob_tp import Config, load
from imgclsmob_tp.data.resolve import resolve_data


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_shuffled_data_set_keeps_its_rows_and_its_class_names(is_embedded, colours, trained):
    files, names = sorted(map(str, colours.glob("val/*/*"))), ["red", "green", "blue"]
    labels = [file.split("/")[-2] for file in files]
    cells = [{"path": file, "bytes": Path(file).read_bytes() if is_embedded else None} for file in files]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=names)})
    rows = {"image": cells, "label": [names.index(label) for label in labels]}
    data = datasets.Dataset.from_dict(rows, features).shuffle(seed=0).select(range(12))
    expected = [names[number] for number in data["label"]]
    source = resolve_data(Config(train_data=data)).train
    assert [source.label_name(index) for index in range(len(source))] == expected
    assert load(trained, num_data_workers=0).predict(data).tolist() == expected
