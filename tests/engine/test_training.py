"""The arithmetic of a run."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, ImageClassifier, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.engine.support import IMAGES, EachStep, assert_same_run, batches_of, by_name, eager_gradients
from tests.support import distance, metrics, weights, write_classes


@pytest.mark.parametrize("towers", [1, 2])
def test_the_towers_gradient_is_that_of_the_joined_batch(towers, tiny):
    one_step = {"model": "plain", "optimizer_name": "sgd", "lr": 1, "wd": 0, "num_epochs": 1}
    result = train(
        Config(**tiny(num_gpus=towers, batch_size=8 // towers, **one_step)), dataflow=batches_of(8 // towers)
    )
    net = model_zoo.get_model("plain", num_classes=3, seed=1)
    for variable, gradient in zip(net.trainable_variables, eager_gradients(net), strict=True):
        assert np.abs(gradient).max() > 1e-3
        variable.assign_sub(gradient)
    assert distance(weights(result.folder), by_name(net)) < 1e-6


def rates(settings):
    seen = []
    train(Config(**settings), callbacks=[EachStep(lambda trainer: seen.append(trainer.last_step.rate))])
    return seen


def test_the_rate_falls_each_step_and_is_above_zero_at_the_last(tiny):
    assert rates(tiny(batch_size=16, lr=0.6)) == pytest.approx([0.6, 0.5, 0.4, 0.3, 0.2, 0.1])


def test_warm_up_rises_to_the_rate(tiny):
    assert rates(tiny(batch_size=16, lr=0.6, warmup_epochs=1)) == pytest.approx([0.15, 0.3, 0.45, 0.6, 0.4, 0.2])


def test_a_model_file_gives_weights_but_not_its_step(tiny):
    start = train(Config(**tiny())).folder / "last.safetensors"
    assert rates(tiny(batch_size=16, lr=0.6, resume=start))[0] == pytest.approx(0.6)
    later = tiny(batch_size=16, lr=0.6, resume=start, start_epoch=2)
    assert rates(later) == pytest.approx([0.3, 0.2, 0.1])
    assert [(row["epoch"], row["step"]) for row in metrics(later["save_dir"])] == [(2, 6)]


@pytest.mark.parametrize(("towers", "val_size"), [(1, 33), (2, 1), (3, 67), (4, 17)])
def test_every_validation_image_counts_once_in_every_epoch(towers, val_size, tiny, colours, tmp_path):
    val = write_classes(tmp_path / "val", {"red": val_size - val_size // 3, "blue": val_size // 3})
    for file in sorted((val / "red").iterdir())[: val_size // 5]:
        file.rename(val / "blue" / f"wrong-{file.name}")
    result = train(Config(**tiny(val_data=val, num_gpus=towers, num_epochs=12, color_jitter=0)))
    assert [row["val_samples"] for row in result.metrics] == [val_size] * 12
    assert result.metrics[-1]["val_error_top1"] == val_size // 5 / val_size


def test_two_classes(tiny, tmp_path):
    write_classes(tmp_path / "two", {"red": 20, "blue": 20})
    result = train(Config(**tiny(data_dir=tmp_path / "two", val_fraction=0.25, num_gpus=2, num_epochs=8)))
    last = result.metrics[-1]
    assert (last["val_error_top1"], last["val_error_top5"], last["val_samples"]) == (0, 0, 10)
    assert model_zoo.load(result.folder / "last.safetensors").classes == ["blue", "red"]


@pytest.mark.parametrize(("towers", "runner"), [(1, tp.InferenceRunner), (2, tp.DataParallelInferenceRunner)])
def test_tensorpacks_own_code_does_the_work_on_distinct_devices(towers, runner, tiny, monkeypatch):
    calls, devices = Counter(), []

    def count_calls(owner, name):
        original = vars(owner)[name]
        assert original.__module__.startswith("tensorpack.")

        def counted(*arguments, **options):
            calls[name] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count_calls(tp.SingleCostTrainer, "setup_graph")
    count_calls(tp.SingleCostTrainer, "_make_get_grad_fn")
    count_calls(tp.Trainer, "train_with_defaults")
    count_calls(runner, "_trigger")
    look = EachStep(lambda trainer: devices.append([tower.output.device for tower in trainer.towers.training()]))
    train(Config(**tiny(num_gpus=towers)), callbacks=[look])
    assert calls == {"setup_graph": 1, "_make_get_grad_fn": towers, "train_with_defaults": 1, "_trigger": 2}
    assert devices[0] == [f"/device:CPU:{index}" for index in range(towers)]


def test_the_order_of_the_runs_own_callbacks_changes_nothing(tiny, reference, monkeypatch):
    stock = tp.TrainConfig.__init__

    def reversing(config, **options):
        stock(config, **options | {"callbacks": options["callbacks"][::-1]})

    expected = reference()
    monkeypatch.setattr(tp.TrainConfig, "__init__", reversing)
    assert_same_run(train(Config(**tiny())).folder, expected)


def test_a_users_own_loss_and_variables(tiny):
    class Tempered(ImageClassifier):
        def logits(self, net, images):
            return super().logits(net, images) * tf.compat.v1.get_variable("temperature", initializer=1.0)

        def loss(self, logits, labels):
            loss = tf.identity(super().loss(logits, labels) + 100, name="shifted")
            tp.summary.add_moving_summary(loss)
            return loss

    model = Tempered()
    for trainer in ("ps", "replicated"):
        result = train(Config(**tiny(num_gpus=2, trainer=trainer)), model=model)
        assert 100 < result.metrics[-1]["train_loss"] < 102
        assert weights(result.folder)["temperature"] != 1
        assert not [name for name in weights(result.folder) if "shifted" in name]


def test_eager_mode_survives_a_training(tiny):
    net = model_zoo.get_model("tiny", seed=0)
    before = net(IMAGES).numpy()
    train(Config(**tiny()))
    assert tf.executing_eagerly()
    np.testing.assert_array_equal(net(IMAGES).numpy(), before)
    np.testing.assert_array_equal(model_zoo.get_model("tiny", seed=0)(IMAGES).numpy(), before)
