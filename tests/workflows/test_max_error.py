"""`calibrate --max-error`, and `accepted` in predict, eval and the exports."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, calibrate, predict
from imgclsmob_tp.models.exports.export import read_export
from imgclsmob_tp.models.exports.formats import format_of
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import read_info
from tests.evaluation.conftest import rows_of
from tests.evaluation.stand_ins import classes, write_reader, write_table

TARGETS = {
    "class": (classes("a", "b", "c"), {}),
    "several labels": (classes("a", "b", "c", multi_label=True), {"label_column": "tags"}),
    "grade and number": (Targets((GradeTarget(("0", "1", "2"), "stage"), NumberTarget((), "size"))), {}),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """300 images, whose labels are a little less sure than their logits."""
    path, random = tmp_path_factory.mktemp("answers") / "held_out.csv", np.random.default_rng(0)
    logits = random.uniform(-8, 8, (300, 3))
    noisy = logits + random.normal(0, 1.5, logits.shape)
    tags = [" ".join(np.array(list("abc"))[own > 0]) for own in noisy]
    columns = {"label": np.array(list("abc"))[noisy.argmax(axis=1)], "tags": tags, "size": noisy[:, 2].round(2)}
    write_table(path, logits, **columns, stage=(noisy[:, :2] > 0).sum(axis=1), site=np.arange(300) // 30)
    return path


def calibrated(kind, table, **changes):
    targets, flags = TARGETS[kind]
    settings = {"resume": write_reader("m.safetensors", targets), "val_data": table, "max_error": 0.1, "unknown": False}
    return calibrate(Config(**settings | flags | changes, num_data_workers=0), "safe.safetensors")


@pytest.mark.parametrize("kind", TARGETS)
def test_predict_and_eval_accept_the_share_that_calibrate_names(kind, table, command):
    share = calibrated(kind, table)["acceptance"]["share"]
    answers = predict(Config(resume="safe.safetensors", num_data_workers=0), table)
    assert 0.2 < share == np.mean([each["accepted"] for each in answers]) < 1
    result = command("eval", resume="safe.safetensors", val_data=table, predictions="rows.csv", **TARGETS[kind][1])
    rows = rows_of("rows.csv")
    assert [row["accepted"] == "1" for row in rows] == [each["accepted"] for each in answers]
    wrong = [row.get("correct", row.get("stage_correct")) == "0" for row in rows if row["accepted"] == "1"]
    assert (result["accepted_share"], result["accepted_error"]) == (share, np.mean(wrong))
    assert np.mean(wrong) < 0.1


def test_it_refuses_with_the_number_of_images_that_it_needs(table, command):
    flags = {"resume": write_reader("m.safetensors", TARGETS["class"][0]), "val_data": table, "output": "o.safetensors"}
    assert "at least 598, even if" in command("calibrate", 2, **flags, max_error=0.005)["printed"]
    assert "judging by" in command("calibrate", 2, **flags, max_error=0.01)["printed"]
    assert "10 groups" in command("calibrate", 2, **flags, max_error=0.1, group_column="site")["printed"]
    flags["resume"] = write_reader("wrong.safetensors", classes("b", "c", "a"))
    assert "surest answers" in command("calibrate", 2, **flags, max_error=0.1)["printed"]
    flags["resume"] = write_reader("size.safetensors", Targets((NumberTarget((), "size"),)))
    assert "a number is never" in command("calibrate", 2, **flags, max_error=0.1)["printed"]
    assert not Path("o.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
def test_each_export_gives_accepted_and_never_for_an_unknown_image(kind, table, cli):
    lines = table.read_text().splitlines()
    write_table("train.csv", np.random.default_rng(1).uniform(-8, 8, (40, 3)))
    Path("train.csv").write_text(
        "\n".join([lines[0], *(f"train{at}.png,{lines[at + 1].partition(',')[2]}" for at in range(40))])
    )
    calibrated(kind, table, train_data="train.csv", unknown=True, keep_known=0.9)
    answers = predict(Config(resume="safe.safetensors", num_data_workers=0), table)
    assert any(each["unknown"] for each in answers)
    assert not any(each["unknown"] and each["accepted"] for each in answers)
    steps = read_info(Path("safe.safetensors")).preprocessing
    images = np.stack([steps.resized(Image.open(each["file"])) for each in answers])
    for format, output in (("tflite", "m.tflite"), ("onnx", "m.onnx"), ("savedmodel", "saved")):
        cli("export", {"resume": "safe.safetensors", "format": format, "output": output})
        found = read_export(Path(output), format_of(output)).load()(images)["accepted"]
        assert found.tolist() == [each["accepted"] for each in answers], format
        assert [
            each["accepted"] for each in predict(Config(resume=output, num_data_workers=0), table)
        ] == found.tolist()
