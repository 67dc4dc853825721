"""Hand-made DataFlows and callbacks."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.support import distance, metrics, start, weights

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2, 2, 1])
# Every part of a recipe that draws random numbers or keeps state.
RECIPE = {"model": "residual", "optimizer_name": "lamb", "lr": 0.02, "clip_grad": 0.5, "schedule": "cosine"}
RECIPE |= {"warmup_epochs": 0.5, "label_smoothing": 0.1, "mixup": 0.4, "cutmix": 1, "rand_augment": 7, "repeats": 2}
RECIPE |= {"random_erasing": 0.5, "balance_classes": 0.5, "dropout": 0.2, "drop_path": 0.3, "ema": 0.9, "loss": "bce"}
RECIPE |= {"train_sizes": "12,16", "head_hidden": 8, "head_rank": 2, "backbone_lr_scale": 0.5}
# What changes the backward pass and the update.
LARGE = {"model": "four_units", "grad_checkpointing": True, "freeze_blocks": 1, "optimizer_name": "muon", "lr": 0.01}
LARGE |= {"loss": "focal", "drop_path": 0.4, "ema": 0.9, "wd": 0.1, "normalize_kernels": True, "alternate_flips": True}


def by_name(net):
    return {variable.name.removesuffix(":0"): variable.numpy() for variable in net.variables}


def eager_gradients(net):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(LABELS, net(IMAGES)))
    return [gradient.numpy() for gradient in tape.gradient(loss, net.trainable_variables)]


def batches_of(size):
    return tp.DataFromList([[IMAGES[i : i + size], LABELS[i : i + size]] for i in range(0, 8, size)], shuffle=False)


class EachStep(tp.Callback):
    def __init__(self, action):
        self._action = action

    def _trigger_step(self):
        self._action(self.trainer)


def stop_at(step):
    def stop(trainer):
        if trainer.global_step == step:
            raise tp.StopTraining

    return EachStep(stop)


def start_sabotaged(settings, sabotage):
    sabotaged = settings | {"model_code": Path(__file__).with_name("sabotage.py")}
    return start("train", sabotaged, env={"SABOTAGE": sabotage})


def wait_for_line(process, text):
    for line in process.stdout:
        if text in line:
            return
    raise AssertionError(f"the process ended without printing {text!r}: {process.stderr.read()}")


def assert_same_run(first, second):
    """The same models, bit for bit, and the same metrics."""
    assert metrics(first) == metrics(second)
    for name in ("last", "best"):
        assert distance(weights(first, name), weights(second, name)) == 0
