"""Training under a teacher."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from safetensors.numpy import load_file

import model_zoo
from imgclsmob_tp import Config, train
from model_zoo import layers
from tests.engine.support import IMAGES, LABELS, assert_same_run, batches_of, stop_at
from tests.support import distance, metrics, weights, write_classes

SEEN = []


@model_zoo.register("spy", input_size=32)
def spy(net, x):
    """Notes its normalised inputs."""
    noted = tf.numpy_function(lambda images: SEEN.append(images) or np.float32(0), [x], tf.float32, stateful=True)
    return layers.conv(net / "conv", x + tf.reshape(noted, ()), 4, 3, stride=2)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("unlabelled"), {"blue": 12, "green": 12, "red": 12}, seed=3)


def test_unlabelled_images_teach_a_class_that_no_label_shows(tiny, trained, colours, unlabelled, cli):
    for name in ("blue", "red"):
        shutil.copytree(colours / "train" / name, Path("few", name))
    Path("classes.txt").write_text("red\ngreen\nblue\n")  # not the teacher's order
    data = {
        "train_data": "few",
        "val_data": colours / "val",
        "classes": "classes.txt",
        "num_epochs": 5,
        "batch_size": 8,
    }
    printed = cli("train", settings := tiny(**data, teacher=trained, unlabelled=unlabelled, color_jitter=0))
    assert "36 images of" in printed
    assert metrics(settings["save_dir"])[-1]["val_error_top1"] == 0
    cli("train", alone := tiny(**data, color_jitter=0))
    assert metrics(alone["save_dir"])[-1]["val_error_top1"] > 0.3
    assert weights(settings["save_dir"]).keys() == weights(alone["save_dir"]).keys()
    (checkpoint, *_), (plain, *_) = (list(each["save_dir"].glob("checkpoints/state-*")) for each in (settings, alone))
    assert load_file(checkpoint).keys() == load_file(plain).keys()


def test_the_loss_is_half_the_labels_and_half_the_teachers(tiny, trained, reference):
    first_weights = reference(model="plain") / "last.safetensors"
    student, teacher = model_zoo.load(first_weights), model_zoo.load(trained / "best.safetensors")
    settings = tiny(model=None, resume=first_weights, teacher=trained, batch_size=8, num_epochs=1)
    (row,) = train(Config(**settings), dataflow=batches_of(8)).metrics
    own, taught = np.asarray(student(IMAGES)), np.asarray(teacher(IMAGES))
    divergence = scipy.special.rel_entr(scipy.special.softmax(taught / 2, 1), scipy.special.softmax(own / 2, 1)).sum(1)
    entropy = -scipy.special.log_softmax(own, 1)[np.arange(8), LABELS]
    assert row["train_loss"] == pytest.approx(np.mean(entropy + 4 * divergence) / 2, abs=1e-5)


def test_the_teacher_sees_the_students_crop_and_mix_at_its_own_size(tiny, colours, trained):
    teacher = train(Config(**tiny(model="spy", num_epochs=1, batch_size=48))).folder
    SEEN.clear()
    train(Config(**tiny(model="spy", input_size=16, teacher=teacher, mixup=1, cutmix=1, num_epochs=1, batch_size=48)))
    large, small = (next(each for each in SEEN if each.shape[:2] == (48, side)) for side in (32, 16))
    np.testing.assert_allclose(large.reshape(48, 16, 2, 16, 2, 3).mean((2, 4)), small, atol=0.01)


def test_it_resumes_exactly_and_agrees_on_any_hardware(tiny, trained, unlabelled):
    common = {
        "teacher": trained,
        "unlabelled": unlabelled,
        "mixup": 0.4,
        "input_size": 12,
        "ema": 0.9,
        "balance_classes": 0.5,
    }
    unbroken, settings = train(Config(**tiny(**common, num_gpus=2))).folder, tiny(**common, num_gpus=2)
    train(Config(**settings), callbacks=[stop_at(7)])
    assert_same_run(train(Config(resume=settings["save_dir"])).folder, unbroken)
    for hardware in ({"accum_steps": 2, "xla": True}, {"num_gpus": 2, "trainer": "replicated"}):
        assert distance(weights(train(Config(**tiny(**common, **hardware))).folder), weights(unbroken)) < 1e-4


def test_several_labels(tiny, reference, lights):
    data = {"data_dir": lights, "multi_label": True, "batch_size": 8, "color_jitter": 0}
    teacher = reference(**data, num_epochs=8, mixup=0.2)
    Path("few.csv").write_text(
        "file,tags\n" + f"{lights}/images/train7.png,red green blue\n{lights}/images/train0.png,\n"
    )
    few = {"train_data": "few.csv", "val_data": lights / "val.csv", "unlabelled": lights / "images"}
    result = train(Config(**tiny(**data, **few, teacher=teacher, mixup=0.2, num_epochs=6)))
    assert result.metrics[-1]["step"] == 6 * 8  # validation's images are left out
    assert result.metrics[-1]["val_mean_average_precision"] > 0.95


def test_mistakes_are_refused(tiny, trained, reference, unlabelled, cli):
    assert "needs --teacher" in cli("train", tiny(unlabelled=unlabelled), status=2)
    assert "is no model file" in cli("train", tiny(teacher="nothing.safetensors"), status=2)
    other = write_classes(Path("other"), {"blue": 4, "mauve": 4})
    assert "lacks the classes mauve" in cli("train", tiny(teacher=trained, data_dir=other, val_fraction=0.5), status=2)
    cli("train", settings := tiny(teacher=trained, num_epochs=1))
    assert "the teacher: " in cli("train", settings | {"teacher": reference()}, status=2)
