"""A user's own model beside the built-in loader, the figures of inferencers, and continuing such a run."""

from dataclasses import replace

import pytest
import tensorflow.compat.v1 as tf

from imgclsmob_tp import Config, ImageClassifier, UserError, list_runs, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from model_zoo.weights.model_file import read_info
from tests.engine.support import assert_same_run, stop_at
from tests.support import distance, metrics, weights, write_image


class DoubledLoss(ImageClassifier):
    def loss(self, logits, labels):
        return 2 * super().loss(logits, labels)


class Colours(tp.ModelDesc):
    """Its inputs are in another order than the loader's."""

    def inputs(self):
        return [tf.TensorSpec((None,), tf.int32, "labels"), tf.TensorSpec((None, 8, 12, 3), tf.float32, "images")]

    def build_graph(self, labels, images):
        logits = tp.FullyConnected("linear", tf.reduce_mean(images, (1, 2)) / 64 - 2, 3)
        tf.cast(tf.not_equal(tf.argmax(logits, 1, output_type=tf.int32), labels), tf.float32, name="incorrect_vector")
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))

    def optimizer(self):
        return tf.train.GradientDescentOptimizer(0.5)


class Brightness(Colours):
    """Its label is a column of --target."""

    def __init__(self, name="light", dtype=tf.float32):
        self._spec = tf.TensorSpec((None,), dtype, name)

    def inputs(self):
        return [self._spec, tf.TensorSpec((None, None, None, 3), tf.uint8, "images")]

    def build_graph(self, light, images):
        guess = tf.get_variable("scale", initializer=0.0) * tf.reduce_mean(tf.cast(images, tf.float32) / 255, (1, 2, 3))
        return tf.reduce_mean(tf.square(guess - light))


class Berries(tp.Inferencer):
    """Reports a figure that rises and then falls. Its name has `err` in it."""

    def __init__(self):
        self._values = iter([0.5, 0.9, 0.1])

    def _get_fetches(self):
        return ["labels"]

    def _on_fetches(self, results):
        pass

    def _after_inference(self):
        return {"berry_accuracy": next(self._values)}


@pytest.fixture
def lights_table(tmp_path):
    rows = ["file,light,side"]
    for index in range(24):
        path = write_image(tmp_path / f"{index}.png", [40 + 7 * index] * 3, index)
        rows.append(f"{path},{2 * (40 + 7 * index) / 255:.3f},{('left', 'right')[index % 2]}")
    (tmp_path / "lights.csv").write_text("\n".join(rows))
    return tmp_path / "lights.csv"


@pytest.mark.parametrize("changes", [{}, {"allow_changes": True, "num_epochs": 3}])
def test_a_run_with_a_subclass_does_not_continue_without_it(changes, tiny, cli):
    settings, unbroken = tiny(), train(Config(**tiny()), DoubledLoss()).folder
    folder = train(Config(**settings), DoubledLoss(), callbacks=[stop_at(15)]).folder
    best = weights(folder, "best")
    for flags in (settings, {"resume": folder}):
        assert "DoubledLoss.loss" in cli("train", flags | changes, status=2)
    assert distance(weights(folder, "best"), best) == 0
    assert_same_run(train(Config(**settings), DoubledLoss()).folder, unbroken)


def test_a_stock_run_takes_a_subclass_only_as_a_change(tiny):
    settings = tiny()
    train(Config(**settings), ImageClassifier(), callbacks=[stop_at(3)])
    with pytest.raises(UserError, match="--allow-changes"):
        train(Config(**settings), DoubledLoss())
    assert len(train(Config(**settings)).metrics) == 2


@pytest.mark.parametrize(("direction", "epoch"), [("max", 2), ("min", 3)])
def test_a_figure_declares_which_way_is_better(direction, epoch, tiny):
    folder = train(
        Config(**tiny(num_epochs=3, best_metric=f"berry_accuracy:{direction}")), inferencers=[Berries()]
    ).folder
    assert read_info(folder / "best.safetensors").training["epoch"] == epoch
    assert list_runs(folder)[0]["best"]["epoch"] == epoch


@pytest.mark.parametrize("figure", ["berry_accuracy", "loss:max"])
def test_a_direction_is_never_guessed(figure, tiny):
    settings = tiny(best_metric=figure)
    with pytest.raises(UserError, match=figure.partition(":")[0]):
        train(Config(**settings), inferencers=[Berries()])
    assert not settings["save_dir"].exists()


def test_a_modeldesc_learns_from_the_loader_and_resumes_exactly(colours):
    def run(folder, callbacks=()):
        settings = {
            "data_dir": colours / "train",
            "val_fraction": 0.25,
            "batch_size": 4,
            "num_epochs": 3,
            "num_gpus": 2,
        }
        config = Config(**settings, color_jitter=0.1, seed=1, device="cpu", num_data_workers=0, save_dir=folder)
        return train(config, Colours(), callbacks=callbacks, inferencers=[tp.ClassificationError()]).folder

    last = metrics(run("unbroken"))[-1]
    assert (last["step"], last["val_samples"], last["validation_error"]) == (12, 12, 0)
    run("stopped", [stop_at(6)])
    assert_same_run(run("stopped"), "unbroken")


def test_a_modeldesc_takes_a_target_by_the_name_of_its_column(lights_table):
    settings = {"train_data": lights_table, "target": ["side", "light:number"], "batch_size": 4, "num_epochs": 5}
    config = Config(**settings, input_size=8, color_jitter=0, min_crop_area=1, device="cpu", num_data_workers=0)
    assert weights(train(config, Brightness()).folder)["scale"] == pytest.approx(2, abs=0.1)
    for wrong, named in ((Brightness("weight"), "images, labels, light, side"), (Brightness(dtype=tf.int32), "int32")):
        with pytest.raises(UserError, match=named):
            train(replace(config, save_dir="refused"), wrong)


def test_a_subclass_trains_under_target(tiny, lights_table):
    settings = {"data_dir": None, "train_data": lights_table, "target": ["side", "light:number"], "val_fraction": 0.25}
    stock = train(Config(**tiny(**settings, wd=0, lr=0.02)))
    doubled = train(Config(**tiny(**settings, wd=0, lr=0.01)), DoubledLoss())
    assert distance(weights(stock.folder), weights(doubled.folder)) < 1e-5
    assert doubled.metrics[0]["train_loss"] == pytest.approx(2 * stock.metrics[0]["train_loss"], rel=1e-4)
