"""`predict` notices later images whose features or scores have shifted, though the shares of its answers have not."""

import json
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, calibrate
from imgclsmob_tp.evaluation.prediction.drift import OutputSample, without_features
from imgclsmob_tp.evaluation.prediction.summary import AnswerCounts, changes_in_words
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Calibration, Gate
from model_zoo.weights.source import WeightSource
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.export.support import exported
from tests.support import mentions


def photos(name, count, seed, sureness=4, blue=-4):
    """A table of red and green images in turn. The reader's answers do not depend on their blue."""
    random, signs = np.random.default_rng(seed), np.resize([1, -1], count)
    levels = np.stack([sureness * signs, -sureness * signs, np.full(count, blue)], 1) + random.normal(
        0, 0.3, (count, 3)
    )
    write_table(name, levels, label=np.where(signs > 0, "red", "green"), size=levels[:, 0].round(2))
    return name


@pytest.fixture
def calibrated():
    def call(count=120, targets=None):
        model = write_reader("model.safetensors", targets or classes("red", "green"))
        config = Config(resume=model, val_data=photos("held.csv", count, 0), unknown=False, num_data_workers=0)
        return calibrate(config, "calibrated.safetensors")["output"]

    return call


@pytest.fixture
def summary(cli):
    return lambda model, table, *flags: cli("predict", ["--resume", model, table, "--csv", "out.csv", "-j", 0, *flags])


def test_a_shift_that_changes_no_answer_is_seen_in_the_features_or_the_scores(calibrated, summary):
    model = calibrated()
    alike = summary(model, photos("alike.csv", 60, 1))
    assert "WARNING" not in alike and "too few" not in alike
    tinted = summary(model, photos("tinted.csv", 60, 2, blue=-3))
    assert mentions(tinted, "WARNING", "features") and not mentions(tinted, "confidence")
    assert mentions(summary(model, photos("pale.csv", 60, 3, sureness=3)), "WARNING", "confidence")


@pytest.mark.slow
def test_an_export_notices_a_shift_in_its_scores(calibrated, summary):
    export = exported(calibrated(), "onnx", "model.onnx")
    assert "WARNING" not in summary(export, photos("alike.csv", 60, 1))
    assert mentions(summary(export, photos("pale.csv", 60, 3, sureness=3)), "WARNING", "confidence")


def test_a_model_of_numbers_is_covered(calibrated, summary):
    model = calibrated(targets=Targets((NumberTarget((), "size"),)))
    assert "WARNING" not in summary(model, photos("alike.csv", 60, 1))
    assert "WARNING" in summary(model, photos("pale.csv", 60, 3, sureness=3))


def test_a_small_calibration_says_that_it_cannot_tell(calibrated, summary):
    assert mentions(summary(calibrated(12), photos("alike.csv", 60, 1)), 12, "too few")


@pytest.fixture
def drawn():
    """Gives the counts and the sample of some random outputs of a model with a gate."""
    model = Model.of(WeightSource.file(Path(write_reader("model.safetensors", classes("a", "b", "c")))))
    model, random = model.with_info(calibration=Calibration(gate=Gate(1.5))), np.random.default_rng(0)

    def call(images, groups=None):
        features = random.normal(size=(images, 200)).astype(np.float32)
        outputs = {"features": features, "logits": features[:, :3], "unknown_score": features[:, 3]}
        counts, sample = AnswerCounts(), OutputSample(images, groups)
        for row in features:
            counts.add({"top": [{"label": str(row[:3].argmax())}], "unknown": bool(row[3] > 1.5)})
        sample.add(model, np.arange(images), outputs)
        return counts, sample

    return call


@pytest.mark.slow
def test_chance_alone_warns_about_once_in_a_hundred_times(drawn):
    assert sum(bool(changes_in_words(*drawn(30), *drawn(40))) for _ in range(300)) <= 6


def test_the_sample_is_bounded_has_one_image_of_a_group_and_survives_its_file(drawn):
    assert (len(drawn(1000)[1]), len(drawn(90, np.arange(90) // 3)[1])) == (400, 30)
    sample = drawn(50)[1]
    stored = json.loads(json.dumps(sample.to_json()))
    np.testing.assert_equal(OutputSample.from_json(stored).rows, sample.rows)
    assert OutputSample.from_json(without_features({"sample": stored})["sample"]).rows.keys() == sample.rows.keys() - {
        "features"
    }
    assert not len(OutputSample.from_json(stored | {"images": 49}))
