"""A tower's forward and backward pass as one XLA program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.training.engine.tasks.recomputing import BlockRecorder
from imgclsmob_tp.training.engine.tasks.tower_store import TowerStore
from model_zoo.kernels.choice import fast_kernels
from model_zoo.kernels.tf_private import is_op_determinism_enabled
from model_zoo.scope import Tensor
from model_zoo.stores import GivenValues

Values = dict[str, Tensor]

_REPEATABLE_MAX_POOL = "RepeatableMaxPool"


@tf.RegisterGradient(_REPEATABLE_MAX_POOL)
def _max_pool_gradient(pool: tf.Operation, upstream: Tensor) -> Tensor:
    """XLA's own adds overlapping windows in any order, so TensorFlow refuses it under --deterministic.

    This is the gradient of the same maximum over shifted slices. A tie goes to the window's first pixel in both.
    """
    (maps,), sizes, strides = pool.inputs, pool.get_attr("ksize"), pool.get_attr("strides")
    if pool.get_attr("padding") != b"VALID":
        raise UserError("--deterministic --xla pools only with net's max_pool, or with VALID padding. Give --no-xla.")
    shifts = [
        [slice(shift, shift + 1 - size or None, stride) for shift in range(size)]
        for size, stride in zip(sizes, strides, strict=True)
    ]
    with tf.GradientTape() as tape:
        tape.watch(maps)
        largest = reduce(tf.maximum, (maps[each] for each in product(*shifts)))
    return tape.gradient(largest, maps, upstream)


def tower_step(
    loss_of: Callable[..., Tensor],
    trained: Sequence[str],
    device: str,
    values: Values,
    inputs: Sequence[Tensor],
    scale: Tensor,
    depths: Mapping[str, int] | None = None,
) -> tuple[Tensor, list[Tensor], Values]:
    """The loss, the gradients of the `trained` values, and the next statistics.

    With the variables' `depths`, the backward pass computes each block again.
    """
    store = GivenValues(values)
    recorder = BlockRecorder(store, depths) if depths else None
    # Layers choose their ops by the device, which a function does not inherit from its caller.
    overrides = {"MaxPool": _REPEATABLE_MAX_POOL} if is_op_determinism_enabled() else {}
    with tf.device(device), fast_kernels(False), tf1.get_default_graph().gradient_override_map(overrides):
        with tf1.variable_scope(tf1.get_variable_scope(), reuse=True):
            loss = loss_of(recorder or store, *inputs)
        if recorder:
            recorder.end_forward_pass()
        weights = [values[name] for name in trained]
        gradients = tf.gradients(loss * scale, weights, unconnected_gradients="zero")
        if recorder:
            recorder.recompute(gradients, under_xla=True)
    # TensorFlow's own optimizer would fuse ops that have a device into ones that XLA lacks.
    for operation in loss.graph.get_operations():
        operation._set_device("")
    return loss, gradients, store.updates


def compiled_loss(
    loss_of: Callable[..., Tensor],
    store: TowerStore,
    inputs: Sequence[Tensor],
    scale: Tensor,
    depths: Mapping[str, int] | None,
) -> Tensor:
    """`loss_of(store, *inputs)` again, compiled. The call that filled `store` made the variables, and never runs.

    The program takes values, since XLA cannot reach variables on other devices. `scale` is the loss scale.
    """
    trained = [name for name, variable in store.variables.items() if variable.trainable]
    device = tf.no_op().device

    def step(values: Values, inputs: Sequence[Tensor], scale: Tensor) -> tuple[Tensor, list[Tensor], Values]:
        return tower_step(loss_of, trained, device, values, inputs, scale, depths)

    values = {name: tf.convert_to_tensor(variable) for name, variable in store.variables.items()}
    program = tf.function(step, jit_compile=True, autograph=False).get_concrete_function(values, inputs, scale)
    if own := [variable.op.name for variable in program.trainable_variables]:
        raise UserError(f"--xla trains only variables from net.variable, not {first_few(own)}. Use that, or --no-xla.")
    loss, gradients, store.updates = program(values, inputs, scale)

    @tf.custom_gradient
    def with_gradients(*_weights: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        return tf.identity(loss), lambda upstream: [gradient * (upstream / scale) for gradient in gradients]

    return with_gradients(*(values[name] for name in trained))
