"""The optimizers, and how each takes its weight decay."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.config.schema import Settings
from model_zoo.scope import Tensor


@dataclass(frozen=True)
class OptimizerSettings:
    name: str
    momentum: float
    rho: float | None
    epsilon: float | None
    weight_decay: float
    normalises_kernels: bool = False  # Muon alone can

    @classmethod
    def of(cls, settings: Settings) -> OptimizerSettings:
        name, momentum = settings.optimizer_name, settings.momentum
        return cls(name, momentum, settings.rho, settings.epsilon, settings.wd, settings.normalize_kernels)


def make_optimizer(settings: OptimizerSettings, rate: Tensor) -> tf1.train.Optimizer:
    name, momentum, rho, epsilon = settings.name, settings.momentum, settings.rho, settings.epsilon
    if name in ("adam", "adamw", "muon"):  # beside Muon, AdamW moves the variables that are not matrices
        return Adam(rate, momentum, rho or 0.999, epsilon or 1e-8)
    if name == "rmsprop":
        return RMSprop(rate, rho or 0.9, momentum, epsilon or 1e-7)
    if name == "lamb":
        return Lamb(rate, momentum, rho or 0.999, epsilon or 1e-6, settings.weight_decay)
    return tf1.train.MomentumOptimizer(rate, momentum, use_nesterov=name == "nag")


def with_weight_decay(
    optimizer: tf1.train.Optimizer, settings: OptimizerSettings, rate: Tensor, gradient: Tensor, variable: tf.Variable
) -> Tensor:
    """The gradient to apply. AdamW shrinks the variable first, and LAMB has the decay inside its step."""
    decay = settings.weight_decay
    if not decay or not _is_kernel(variable) or isinstance(optimizer, Lamb):
        return gradient
    # Without the wait, the decay of every kernel would be held in memory through the whole forward pass.
    with tf.device(variable.device), tf.control_dependencies([gradient]):
        if settings.name not in ("adamw", "muon"):
            return gradient + decay * variable
        shrink = variable.assign_sub(rate * decay * variable, read_value=False)
        with tf.control_dependencies([shrink]):
            return tf.identity(gradient)


class RMSprop(tf1.train.RMSPropOptimizer):
    """Keras's: the mean square starts at 0, where TensorFlow 1 starts it at 1."""

    def _create_slots(self, variables: list[tf.Variable]) -> None:
        for variable in variables:
            for slot in ("rms", "momentum"):
                self._zeros_slot(variable, slot, self._name)


class Adam(tf1.train.AdamOptimizer):
    """TensorFlow's, which reads the betas' powers once for each variable. Each read is a copy between GPUs."""

    def _prepare(self) -> None:
        super()._prepare()
        self._powers = [tf.convert_to_tensor(power) for power in self._get_beta_accumulators()]

    def _resource_apply_dense(self, gradient: Tensor, variable: tf.Variable) -> tf.Operation:
        numbers = (*self._powers, self._lr_t, self._beta1_t, self._beta2_t, self._epsilon_t)
        names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon")
        return tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.get_slot(variable, "m").handle,
            v=self.get_slot(variable, "v").handle,
            grad=gradient,
            **{name: tf.cast(number, gradient.dtype) for name, number in zip(names, numbers, strict=True)},
        )


class Lamb(Adam):
    """You et al., arXiv:1904.00962: Adam's step, which for a kernel is scaled to the kernel's own norm."""

    def __init__(self, rate: Tensor, beta1: float, beta2: float, epsilon: float, decay: float) -> None:
        super().__init__(rate, beta1, beta2, epsilon, name="Lamb")
        self._decay = decay

    def _resource_apply_dense(self, gradient: Tensor, variable: tf.Variable) -> tf.Operation:
        beta1_power, beta2_power = self._powers
        mean, square = self.get_slot(variable, "m"), self.get_slot(variable, "v")
        mean = mean.assign(self._beta1 * mean + (1 - self._beta1) * gradient)
        square = square.assign(self._beta2 * square + (1 - self._beta2) * tf.square(gradient))
        step = mean / (1 - beta1_power) / (tf.sqrt(square / (1 - beta2_power)) + self._epsilon)
        if _is_kernel(variable):
            step += self._decay * variable
            size, step_size = tf.sqrt(2 * tf.nn.l2_loss(variable)), tf.sqrt(2 * tf.nn.l2_loss(step))
            step *= tf.where((size > 0) & (step_size > 0), size / step_size, 1.0)
        return variable.assign_sub(self._lr_t * step, read_value=False)


def _is_kernel(variable: tf.Variable) -> bool:
    return bool(variable.op.name.endswith("kernel"))
