"""Muon: momentum whose matrices are orthogonalised (Jordan et al., 2024), at the scale of arXiv:2502.16982."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.optim.groups import Copy, GroupsByRate, NewOptimizer, Pairs, shared_name
from imgclsmob_tp.training.engine.optim.packing import sent
from model_zoo.options import HEAD
from model_zoo.scope import Tensor

# Five iterations. Each round starts from the matrix itself, since rounding errors grow quickly in its Gram matrix.
_ROUNDS = (2, 3)
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan's: steep at 0, so that singular values reach about 1 in few iterations
_ADAMS_STEP = 0.2  # the usual root mean square of AdamW's step. With the same, one rate and decay suit both
_NORMALISED_SIZE = 0.02  # a kernel's root mean square under --normalize-kernels. A step is 10 x the rate of that
_COLOURS = 3


class MuonGroups(GroupsByRate):
    """Muon moves the backbone's matrices, and the model's own optimizer moves the other variables."""

    def directions(self, copies: Sequence[Copy], gradients: Sequence[list[Tensor]]) -> list[list[Tensor]]:
        """Each matrix has its momentum on one card, which orthogonalises it and sends the result to any replicas."""
        owners = _share_out(copies[0], len(copies))
        homes = [copies[owner][index].device for index, owner in owners.items()]
        steps = [self._step(copies[owner][index], gradients[owner][index]) for index, owner in owners.items()]
        results = [list(copy_gradients) for copy_gradients in gradients]
        for copy, copy_results in zip(copies, results, strict=True):
            for index, step in zip(owners, sent(steps, homes, [copy[index].device for index in owners]), strict=True):
                copy_results[index] = step
        return results

    def apply(self, pairs: Pairs, optimizer: tf1.train.Optimizer, new_optimizer: NewOptimizer) -> tf.Operation:
        updates = [super().apply([pair for pair in pairs if not is_matrix(pair[1])], optimizer, new_optimizer)]
        full_rate = tf.convert_to_tensor(self._rate.value)
        for step, variable in (pair for pair in pairs if is_matrix(pair[1])):
            # Without the wait, the decay of every matrix would be held in memory through the whole forward pass.
            with tf.device(variable.device), tf.control_dependencies([step]):
                rate, decay = self._scale_of(shared_name(variable)) * full_rate, self._settings.weight_decay
                if self._settings.normalises_kernels:
                    updates.append(variable.assign(_normalised(variable - rate * step), read_value=False))
                else:
                    updates.append(variable.assign_sub(rate * (step + decay * variable), read_value=False))
        return tf.group(updates)

    def _step(self, variable: tf.Variable, gradient: Tensor) -> Tensor:
        with tf.init_scope(), tf.device(variable.device):
            name, zeros = f"{shared_name(variable)}/Muon", tf.zeros_initializer()
            average = tf1.get_variable(name, variable.shape, initializer=zeros, trainable=False)
        with tf.device(variable.device), tf.control_dependencies([gradient]):
            momentum = self._settings.momentum
            look_ahead = gradient + momentum * average.assign(momentum * average + gradient)
            sides = _sides(variable)
            step = orthogonalised(tf.reshape(look_ahead, sides)) * (_ADAMS_STEP * math.sqrt(max(sides)))
            return tf.reshape(step, variable.shape)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix's singular vectors with all singular values near 1, by Newton-Schulz iteration."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = tf.math.divide_no_nan(matrix, tf.sqrt(2 * tf.nn.l2_loss(matrix)))
    for iterations in _ROUNDS:
        factor = _joined_iterations(tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall), iterations)
        x = tf.matmul(x, factor) if is_tall else tf.matmul(factor, x)
    return x


def _joined_iterations(gram: Tensor, count: int) -> Tensor:
    """What that many iterations multiply a matrix by. They need only its Gram matrix, which is often far smaller."""
    first, third, fifth = _QUINTIC
    factor = first * tf.eye(gram.shape[0]) + third * gram + fifth * tf.matmul(gram, gram)
    return factor if count == 1 else factor @ _joined_iterations(factor @ gram @ factor, count - 1)


def is_matrix(variable: tf.Variable) -> bool:
    """Whether Muon moves it. The head, the layer that reads the colours and depthwise kernels mix too few channels."""
    name, shape = shared_name(variable), variable.shape
    return name.endswith("kernel") and not name.startswith(f"{HEAD}/") and len(shape) > 1 and min(shape[-2:]) > _COLOURS


def _normalised(kernel: Tensor) -> Tensor:
    size = tf.sqrt(2 * tf.nn.l2_loss(kernel) / kernel.shape.num_elements())
    return kernel * tf.math.divide_no_nan(_NORMALISED_SIZE, size)


def _sides(variable: tf.Variable) -> tuple[int, int]:
    return math.prod(variable.shape[:-1]), variable.shape[-1]


def _share_out(variables: Copy, copies: int) -> dict[int, int]:
    """For each matrix's index, the copy of the weights that does its work. The least busy takes the next."""
    costs = {
        index: min(_sides(each)) * each.shape.num_elements() for index, each in enumerate(variables) if is_matrix(each)
    }
    loads, owners = [0] * copies, {}
    for index in sorted(costs, key=lambda index: -costs[index]):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += costs[index]
    return owners
