"""The type that towers compute in, and the loss scale that float16 needs."""

from typing import Self

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.devices import Devices
from model_zoo.kernels.tf_private import is_onednn_enabled
from model_zoo.processor import has_bfloat16
from model_zoo.scope import Tensor

LOSS_SCALE = "loss_scale/"  # before the names of its variables
FIRST_SCALE, LEAST_SCALE = 2.0**15, 1.0
GROWTH_STEPS = 2000

_TYPES = {"fp32": tf.float32, "fp16": tf.float16, "bf16": tf.bfloat16}


def compute_type(precision: str, devices: Devices) -> tf.DType:
    if precision != "auto":
        return _TYPES[precision]
    if devices.kind == "CPU":
        return tf.bfloat16 if has_bfloat16() and is_onednn_enabled() else tf.float32
    # NVIDIA's tensor cores have float16 from Volta on, and bfloat16 from Ampere on.
    generation = devices.gpu_generation()
    return tf.bfloat16 if generation >= 8 else tf.float16 if generation == 7 else tf.float32


class LossScale:
    """A factor that keeps small gradients above 0. It halves at an overflow, and doubles after a while without."""

    def __init__(self) -> None:
        self._scale = tf1.get_variable(f"{LOSS_SCALE}value", initializer=FIRST_SCALE, trainable=False)
        self._calm_steps = tf1.get_variable(f"{LOSS_SCALE}calm_steps", initializer=0.0, trainable=False)
        self.value = self._scale.read_value()

    @classmethod
    def for_type(cls, dtype: tf.DType) -> Self | None:
        """Only float16 has so small a range."""
        return cls() if dtype == tf.float16 else None

    def update(self, is_finite: Tensor) -> tf.Operation:
        calm_steps = tf.where(is_finite, self._calm_steps + 1, 0.0)
        grown = tf.where(calm_steps >= GROWTH_STEPS, 2 * self.value, self.value)
        scale = tf.where(is_finite, grown, tf.maximum(self.value / 2, LEAST_SCALE))
        return tf.group(self._scale.assign(scale), self._calm_steps.assign(calm_steps % GROWTH_STEPS))
