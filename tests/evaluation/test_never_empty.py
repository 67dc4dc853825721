"""A model whose training images all had a label gives one to every image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from imgclsmob_tp import Config, evaluate, export, predict, probe
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import read_info
from tests.evaluation.conftest import rows_of
from tests.evaluation.stand_ins import classes, write_reader, write_table

QUIET = {"num_data_workers": 0}


@pytest.fixture
def model():
    write_table("all.csv", [[3, -1, 1], [-3, -1, -2], [-1, -4, -2]], tags=["a c", "b", "c"])
    tags = classes("a", "b", "c", multi_label=True).first
    return write_reader("model.safetensors", Targets((replace(tags, needs_label=True),)))


@pytest.mark.parametrize(("tags", "expected"), [(["a", "b", "a b"], True), (["a", "b", ""], False)])
def test_a_new_model_records_whether_every_image_had_a_label(trained, tags, expected):
    write_table("all.csv", np.arange(-6, 6)[:, None] * [1, -1], tags=tags * 4)
    folder = probe(Config(resume=trained, train_data="all.csv", multi_label=True, **QUIET))["folder"]
    assert read_info(Path(folder, "best.safetensors")).needs_label == expected


def test_answers_figures_and_submissions_agree(model, cli):
    assert [each["labels"] for each in predict(Config(resume=model, **QUIET), "all.csv")] == [["a", "c"], ["b"], ["a"]]
    result = evaluate(Config(resume=model, val_data="all.csv", **QUIET), predictions="scored.csv")
    assert (result["exact_match"], result["micro_f1"]) == pytest.approx((2 / 3, 3 / 4))
    assert [row["predicted"] for row in rows_of("scored.csv")] == ["a|c", "b", "a"]
    cli("predict", ["--resume", model, "all.csv", "--submission", "all.csv", "-j", 0])
    assert [row["tags"] for row in rows_of("submission.csv")] == ["a c", "b", "a"]


@pytest.mark.slow
def test_an_export_decides_as_its_model_does(model):
    export(Config(resume=model), "onnx", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (images,) = session.get_inputs()
    dark = np.full((1, *images.shape[1:]), (10, 60, 30), np.uint8)
    assert session.run(["decisions"], {images.name: dark})[0].tolist() == [[False, True, False]]
    assert predict(Config(resume="model.onnx", **QUIET), "all1.png")[0]["labels"] == ["b"]
