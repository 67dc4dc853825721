"""Where stock tensorpack gives a wrong result and exits with 0."""

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, ImageClassifier, RunError, UserError, train
from imgclsmob_tp.data.loading import batches
from imgclsmob_tp.data.loading.reading import TrainingReader, ValidationReader
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.engine.support import IMAGES, LABELS, EachStep, batches_of
from tests.model_zoo.test_network import rewrite
from tests.support import distance, metrics, weights


def fail_after(calls, owner, monkeypatch):
    original, made = owner.read, []

    def read(*arguments):
        made.append(None)
        if len(made) > calls:
            raise OSError("the disk went away")
        return original(*arguments)

    monkeypatch.setattr(owner, "read", read)


def test_a_failing_training_input_fails_the_run(tiny, cli, monkeypatch):
    fail_after(70, TrainingReader, monkeypatch)
    settings = tiny()
    assert "the disk went away" in cli("train", settings, status=1)
    assert len(metrics(settings["save_dir"])) == 1


@pytest.mark.parametrize("towers", [1, 2])
def test_a_failing_validation_input_gives_no_score(towers, tiny, cli, monkeypatch):
    fail_after(23 + 18, ValidationReader, monkeypatch)
    settings = tiny(num_gpus=towers, num_epochs=3)
    assert "the disk went away" in cli("train", settings, status=1)
    assert [row["val_samples"] for row in metrics(settings["save_dir"])] == [23]


@pytest.mark.parametrize("towers", [1, 2])
def test_a_validation_that_drops_images_gives_no_score(towers, tiny, monkeypatch):
    whole = batches.validation_batches
    monkeypatch.setattr(batches, "validation_batches", lambda *sizes: [batch[1:] for batch in whole(*sizes)])
    with pytest.raises(RunError, match=r"\b21\b.*\b23\b"):
        train(Config(**tiny(num_gpus=towers)))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([IMAGES[:4, :8], LABELS[:4]], r"shape \(4, 8, 16, 3\)"),
        ([IMAGES[:4] / 255, LABELS[:4]], "float64"),
        ([IMAGES[:4], LABELS[:4] + 1], "labels from 0 to 2"),
        ([IMAGES[:4]], r"\[images, labels\]"),
    ],
)
def test_a_wrong_input_fails_the_run(batch, message, tiny):
    with pytest.raises(UserError, match=message):
        train(Config(**tiny()), dataflow=tp.DataFromList([batch]))


def test_each_tower_gets_its_own_batch_every_step(tiny):
    seen = []

    class Look(tp.Callback):
        def _before_run(self, _):
            return [tower.input[1] for tower in self.trainer.towers.training()]

        def _after_run(self, _, values):
            seen.append(np.stack(values.results).tolist())

    train(Config(**tiny(num_gpus=4, batch_size=2, num_epochs=10)), dataflow=batches_of(2), callbacks=[Look()])
    assert seen == [LABELS.reshape(4, 2).tolist()] * 10


@pytest.mark.parametrize("hardware", [{"num_gpus": 2}, {"accum_steps": 2}, {"num_gpus": 2, "trainer": "replicated"}])
def test_only_lane_0_moves_the_statistics(hardware, tiny):
    class Counting(ImageClassifier):
        def logits(self, net, images):
            calls = tf.compat.v1.get_variable("calls", initializer=0.0, trainable=False)
            tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.UPDATE_OPS, calls.assign_add(1))
            return super().logits(net, images)

    trained = weights(train(Config(**tiny(num_epochs=1, **hardware)), Counting(), batches_of(4)).folder)
    net = model_zoo.get_model("tiny", num_classes=3, seed=1)
    net(IMAGES[:4], training=True)
    statistics = {variable.name[:-2]: variable.numpy() for variable in net.variables if "moving" in variable.name}
    assert distance(statistics, {name: trained[name] for name in statistics}) < 1e-6
    assert trained["calls"] == 1


@pytest.mark.parametrize("classes", [3, 5], ids=["same head", "new head"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, _: arrays.pop("features/bn1/gamma"), "missing: features/bn1/gamma"),
        (lambda arrays, _: arrays.update({"features/conv0/kernel": np.zeros((8, 3, 3, 3), "f")}), "another shape"),
    ],
)
def test_first_weights_are_loaded_strictly(classes, change, message, tiny, cli):
    model_zoo.get_model("tiny", num_classes=classes).save("start.safetensors")
    rewrite("start.safetensors", change)
    assert message in cli("train", tiny(resume="start.safetensors"), status=2)


def test_a_nan_stops_the_run_and_overwrites_nothing(tiny):
    settings, before = tiny(num_epochs=3), {}

    def files():
        return {path: path.read_bytes() for path in settings["save_dir"].rglob("*.safetensors")}

    def poison(trainer):
        if trainer.global_step == 15:
            before.update(files())
            trainer.model_variables[-1].load(np.full(3, np.nan), trainer.sess)

    with pytest.raises(RunError, match="loss is nan at step 16"):
        train(Config(**settings), callbacks=[EachStep(poison)])
    assert len(before) == 3
    assert files() == before


def test_weights_that_overflow_in_an_epochs_last_step_are_not_saved(tiny):
    settings = tiny(batch_size=48, num_epochs=1, lr=3e38, wd=100)
    with pytest.raises(RunError, match="weights are not finite"):
        train(Config(**settings))
    assert not list(settings["save_dir"].rglob("*.safetensors"))


def test_equal_logits_do_not_score_perfectly(tiny):
    class Blind(ImageClassifier):
        def logits(self, net, images):
            return 0 * super().logits(net, images)

    assert train(Config(**tiny()), Blind()).metrics[-1]["val_error_top1"] == 16 / 23


def test_running_out_of_device_memory_names_the_batch_size(tiny):
    def exhaust(_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    with pytest.raises(UserError, match="Out of memory with --batch-size 4"):
        train(Config(**tiny()), callbacks=[EachStep(exhaust)])
