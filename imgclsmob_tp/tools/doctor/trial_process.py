"""The process that runs a series of trials, through the real trainer. It writes N.json for each into its folder."""

from __future__ import annotations

import json
import statistics
import sys
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.gpu_faults import gist
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.runtime.tf_import import keep_gpus_for_towers
from imgclsmob_tp.tools.doctor.trials import Outcome, TrialSettings
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.train import train

# isort: split
import tensorflow as tf  # after the engine, which loads it with the right settings

import model_zoo
from model_zoo import layers
from model_zoo.scope import Scope, Tensor
from model_zoo.weights.model_file import read_weights

_NETWORK, _SIDE, _CLASSES, _BATCH, _STEPS, _SEED = "doctor", 32, 8, 16, 3, 1
_UNTIMED_STEPS, _FEWEST_TIMED_STEPS, _TIMED_SECONDS = 2, 3, 2


@model_zoo.register(_NETWORK, input_size=_SIDE)
def _network(net: Scope, x: Tensor) -> Tensor:
    """The usual kinds of layer, but for ReLU and max pooling, whose kinks would amplify rounding."""
    x = layers.swish(layers.batch_norm(net / "bn1", layers.conv(net / "conv1", x, 16, 3, stride=2)))
    x = layers.swish(layers.batch_norm(net / "bn2", layers.depthwise_conv(net / "conv2", x, 3, stride=2)))
    x = layers.swish(layers.batch_norm(net / "bn3", layers.conv(net / "conv3", x, 32, 3)))
    return layers.dropout(net / "dropout", layers.global_avg_pool(x), 0.2)


def numbers(settings: TrialSettings, folder: str) -> Outcome:
    """The losses of a few steps, and how far they move the weights and the statistics."""
    tf.config.experimental.enable_tensor_float_32_execution(False)  # so that float32 can be held to a close bound
    random, lanes = np.random.default_rng(_SEED), settings.get("num_gpus", 1) * settings.get("accum_steps", 1)
    batches = [_batch(random) for _ in range(lanes * _STEPS)]
    config = Config(model=_NETWORK, num_classes=_CLASSES, num_epochs=1, lr=0.1, seed=_SEED, save_dir=folder, **settings)
    result = train(
        config, dataflow=tp.DataFromList(batches, shuffle=False), val_dataflow=tp.DataFromList(batches[:1], False)
    )
    last, start = (
        read_weights(result.folder / "last.safetensors"),
        model_zoo.get_model(_NETWORK, num_classes=_CLASSES, seed=_SEED),
    )
    outcome: Outcome = {"losses": [result.metrics[0]["train_loss"], result.metrics[0]["val_loss"]]}
    for variable in start.variables:
        change = last[variable.name.removesuffix(":0")] - variable.numpy()
        outcome.setdefault("weights" if variable.trainable else "statistics", []).extend(change.ravel().tolist())
    return outcome


def _batch(random: np.random.Generator) -> list[np.ndarray]:
    """Noise on a colour, so that the images differ in their means too."""
    images = random.integers(0, 128, (_BATCH, 1, 1, 3)) + random.integers(0, 128, (_BATCH, _SIDE, _SIDE, 3))
    return [images.astype(np.uint8), random.integers(0, _CLASSES, _BATCH)]


class _Timer(tp.Callback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def _trigger_step(self) -> None:
        if self.global_step > _UNTIMED_STEPS:
            self.seconds.append(self.trainer.last_step.seconds)
        if len(self.seconds) >= _FEWEST_TIMED_STEPS and sum(self.seconds) >= _TIMED_SECONDS:
            raise tp.StopTraining


def speed(settings: TrialSettings) -> Outcome:
    tf.config.experimental.enable_tensor_float_32_execution(True)
    train(Config(**settings), callbacks=[timer := _Timer()])
    return {"images_per_s": settings.get("num_gpus", 1) * settings["batch_size"] / statistics.median(timer.seconds)}


def main(trials: list[TrialSettings]) -> None:
    keep_gpus_for_towers()
    for number, settings in enumerate(trials):
        try:
            outcome = speed(settings) if settings.get("fake_data") else numbers(settings, f"run{number}")
        except (UserError, RunError) as error:
            # The trainer's remedy, a lower rate, is not for these steps, which are known to be sound.
            symptom, diverged, _ = str(error).partition(": training has diverged")
            outcome = {"error": f"{symptom}." if diverged else str(error), "is_wrong": bool(diverged)}
        except tf.errors.OpError as error:
            outcome = {"error": f"{type(error).__name__}: {gist(error.message)}"}
        write_text(Path(f"{number}.json"), json.dumps(outcome))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
