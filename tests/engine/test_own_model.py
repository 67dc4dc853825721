"""A plain ModelDesc, on tensorpack's own layers."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from safetensors.numpy import load_file

from imgclsmob_tp import Config, ImageClassifier, RunError, UserError, evaluate, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.engine.support import IMAGES, LABELS, EachStep, assert_same_run, batches_of, stop_at
from tests.engine.test_hosts import assert_agree, free_addresses
from tests.support import ROOT, distance, finish, metrics, user_environment, weights

EXAMPLE = ROOT / "examples" / "own_model.py"
SCRIPT = Path(__file__).with_name("own_model_run.py")
POINTS = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)


class Line(tp.ModelDesc):
    """Regression, with inputs of another kind than images and labels."""

    def inputs(self):
        return [tf.TensorSpec((None, 3), tf.float32, "x"), tf.TensorSpec((None,), tf.float32, "y")]

    def build_graph(self, x, y):
        hidden = tp.Dropout(
            tp.BatchNorm("bn", tp.FullyConnected("hidden", x, 4, use_bias=False), ema_update="internal"), rate=0.1
        )
        guess = tf.tensordot(hidden, tf.get_variable("slope", (4,)), 1)
        return tf.reduce_mean(tf.square(guess - y), name="squared_error")

    def optimizer(self):
        return tf.train.AdamOptimizer(tf.get_variable("learning_rate", initializer=0.05, trainable=False))


def points(size=4):
    return tp.BatchData(tp.DataFromList([{"y": x @ (1, -2, 3), "x": x} for x in POINTS], shuffle=False), size, True)


def fit(folder, model=None, callbacks=(), monitors=(), val_dataflow=None, **settings):
    config = Config(**{"save_dir": folder, "num_epochs": 3, "seed": 1, "device": "cpu"} | settings)
    inferencers = [tp.ScalarStats("squared_error")]
    return train(config, model or Line(), points(), callbacks, val_dataflow or points(24), inferencers, monitors)


def python(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=user_environment(), **pipes)


def test_the_example_learns_on_two_towers_is_killed_and_resumes_bit_identical():
    finish(python(SCRIPT, EXAMPLE, "kill"), -signal.SIGKILL)
    assert len(metrics("runs/own-model")) == 2
    assert "Continuing at step 37, in epoch 3" in finish(python(SCRIPT, EXAMPLE, "both")).stdout
    rows = metrics("runs/own-model")
    assert [row["lr"] for row in rows] == [0.1, 0.1, 0.03, 0.01]
    assert rows[-1]["validation_error"] < 0.05
    assert rows[-1]["validation_cross_entropy"] < 0.2
    assert rows[-1]["val_samples"] == 100
    assert_same_run("runs/own-model", "unbroken/runs/own-model")
    names = {"linear/W", "linear/b", *(f"conv{n}/W" for n in (0, 1))}
    names |= {f"conv{n}/bn/{name}" for n in (0, 1) for name in ("gamma", "beta", "mean/EMA", "variance/EMA")}
    assert weights("runs/own-model").keys() == names


def test_a_program_for_tensorflow_1_runs_unchanged_under_tensorpacks_own_launcher():
    printed = finish(python(Path(__file__).with_name("legacy_program.py"))).stdout
    errors = [float(line.split()[-1]) for line in printed.splitlines() if line.startswith("final error")]
    assert len(errors) == 3
    assert max(errors) < 0.1


@pytest.mark.slow
def test_the_example_runs_under_tensorpacks_own_launcher():
    assert "validation_error: 0" in finish(python(EXAMPLE, "--stock")).stdout


@pytest.fixture(scope="module")
def four_towers(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("line"), num_gpus=4, ema=0.5).folder


@pytest.mark.parametrize("hardware", [{"accum_steps": 4}, {"num_gpus": 2, "accum_steps": 2, "trainer": "replicated"}])
def test_any_split_of_the_lanes_agrees(hardware, four_towers):
    assert_agree(fit("run", **hardware, ema=0.5).folder, four_towers)
    first, *_, last = metrics("run")
    assert last["validation_squared_error"] < first["validation_squared_error"] / 2


@pytest.mark.slow
def test_two_hosts_agree_with_one(four_towers):
    hosts = ",".join(free_addresses(2))
    for host in [python(SCRIPT, __file__, hosts, rank) for rank in (0, 1)]:
        finish(host)
    assert_agree("run", four_towers)


def on_host(hosts, rank):
    """Each host yields its own share of each step's four batches."""
    own = tp.DataFromList([batch for number, batch in enumerate(points()) if number % 4 // 2 == rank], shuffle=False)
    config = Config(save_dir="run", num_epochs=3, seed=1, device="cpu", num_gpus=2, ema=0.5, hosts=hosts, rank=rank)
    train(config, Line(), own, val_dataflow=points(24), inferencers=[tp.ScalarStats("squared_error")])


@pytest.mark.parametrize(
    ("setter", "rates"),
    [
        (lambda: tp.ScheduledHyperParamSetter("learning_rate", [(0, 0.04), (1, 0)]), [0.04, 0, 0]),
        (lambda: tp.HyperParamSetterWithFunc("learning_rate", lambda _, rate: rate / 2), [0.025, 0.0125, 0.00625]),
    ],
    ids=["a schedule that ends at 0", "a function of the last rate"],
)
def test_the_models_own_rate_survives_a_resume(setter, rates):
    fit("run", callbacks=[setter(), stop_at(35)])
    assert [row["lr"] for row in fit("run", callbacks=[setter()]).metrics] == rates


def test_a_rate_from_the_global_step_sees_the_step_that_it_updates():
    class Counting(Line):
        def build_graph(self, x, y):
            return tf.identity(-tf.get_variable("sum", initializer=0.0), name="squared_error")

        def optimizer(self):
            return tf.train.GradientDescentOptimizer(tf.cast(tp.get_global_step_var(), tf.float32))

    result = fit("run", Counting())
    assert weights("run") == {"sum": sum(range(48))}
    assert result.metrics[0]["lr"] is None


def test_monitors_get_the_figures_and_best_metric_and_patience_use_them(capsys):
    def spoil(trainer):
        if trainer.global_step == 20:
            trainer.model_variables[-1].load(np.full(4, 50), trainer.sess)

    settings = {"best_metric": "validation_squared_error:min", "patience": 1, "num_epochs": 9}
    result = fit("run", callbacks=[EachStep(spoil)], monitors=[tp.ScalarPrinter()], **settings)
    assert "validation_squared_error: " in capsys.readouterr().out
    assert len(result.metrics) == 2
    assert np.abs(weights("run", "best")["slope"]).max() < 10 < np.abs(weights("run")["slope"]).max()
    assert len(fit("run", **settings).metrics) == 2


def test_its_file_starts_another_run_and_is_no_model_for_the_commands(four_towers, colours, cli):
    start = four_towers / "last.safetensors"
    still = tp.ScheduledHyperParamSetter("learning_rate", [(0, 0)])
    fit("run", callbacks=[still], resume=start, num_epochs=1)
    assert distance({"W": weights("run")["hidden/W"]}, {"W": load_file(start)["hidden/W"]}) == 0
    assert "a ModelDesc that only its own code can build" in cli("eval", {"resume": start, "data_dir": colours}, 2)
    assert "Line" in cli("train", {"resume": "run", "data_dir": colours}, 2)


def test_the_default_folder_is_named_for_the_class_and_idle_settings_are_named(capsys):
    result = train(Config(num_epochs=1, lr=0.5, precision="bf16"), Line(), points())
    assert result.folder.name.startswith("Line-")
    assert ": lr, precision." in capsys.readouterr().err
    assert not (result.folder / "best.safetensors").exists()


class Misdeclared(tp.ProxyDataFlow):
    def __init__(self, flow, length):
        super().__init__(flow)
        self._length = length

    def __len__(self):
        return self._length


@pytest.mark.parametrize(("length", "message"), [(2, "a pass gave more batches"), (4, "a pass gave only 3 batches")])
def test_a_validation_flow_of_another_length_gives_no_score(length, message):
    with pytest.raises(UserError, match=message):
        fit("run", val_dataflow=Misdeclared(points(24), length), num_epochs=1)
    assert not Path("run/best.safetensors").exists()


def test_mistakes_are_refused():
    config = Config(save_dir="run", num_epochs=1)
    for arguments, message in (
        ({"model": Line()}, "Give train a dataflow"),
        ({"model": Line, "dataflow": points()}, "must be an instance"),
        ({"model": Line(), "dataflow": points(), "val_dataflow": points()}, "give both val_dataflow and inferencers"),
        ({"model": Line(), "dataflow": points(), "inferencers": tp.ScalarStats("x")}, "inferencers must be a list"),
        ({"model": Line(), "dataflow": tp.DataFromList([[POINTS[0], 1.0]])}, r"shape \(3,\) for the input x"),
    ):
        with pytest.raises(UserError, match=message):
            train(config, **arguments)
    with pytest.raises(UserError, match="Did you mean validation_squared_error"):
        fit("typo", best_metric="validation_square_error:min")
    with pytest.raises(RunError, match="Lower the rate of the model's optimizer"):
        fit("wild", callbacks=[tp.ScheduledHyperParamSetter("learning_rate", [(0, 1e30)])])


def test_a_classifier_takes_a_validation_flow_and_inferencers_without_a_data_folder(tiny):
    config = Config(**tiny(data_dir=None, num_classes=3, batch_size=None, num_gpus=2))
    odd = tp.DataFromList([[IMAGES[:7], LABELS[:7]], [IMAGES[7:], LABELS[7:]]], shuffle=False)
    result = train(config, dataflow=batches_of(4), val_dataflow=odd, inferencers=[tp.ClassificationError()])
    assert [(row["val_samples"], row["validation_error"]) for row in result.metrics] == [
        (8, row["val_error_top1"]) for row in result.metrics
    ]


def test_an_override_of_logits_is_recorded_and_warned_of(tiny, colours, reference, cli, capsys):
    class Flipped(ImageClassifier):
        def logits(self, net, images):
            return -super().logits(net, images)

    folder = train(Config(**tiny(num_epochs=1)), Flipped()).folder
    warning = "was trained and validated through Flipped.logits"
    assert warning in cli("eval", {"resume": folder, "data_dir": colours, "num_data_workers": 0})
    assert warning in cli("export", {"resume": folder, "format": "onnx", "output": "model.onnx"})
    evaluate(Config(resume=reference(), data_dir=colours, num_data_workers=0))
    assert "through" not in capsys.readouterr().err
