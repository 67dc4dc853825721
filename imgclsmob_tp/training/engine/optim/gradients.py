"""Summing gradients over towers, passes and hosts, in an order that repeats."""

from collections.abc import Iterator, Sequence
from functools import reduce

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.distributed.sums import BALLOTS, GRADIENTS, collective_sum
from imgclsmob_tp.training.engine.optim import packing
from model_zoo.scope import Tensor

BUCKET_BYTES = 16 * 2**20
_BALLOT_INSTANCE_KEY, _FIRST_INSTANCE_KEY = 99, 100


def sum_on(
    variables: Sequence[tf.Variable], towers: Sequence[Sequence[Tensor]], devices: Sequence[str]
) -> list[Tensor]:
    """The towers' sum, beside each variable. One at a time, since AddN's order depends on timing."""
    groups = [[index] for index in range(len(variables))]
    if packing.is_worth_packing(devices):
        groups = packing.packs(variables, [variable.device for variable in variables])
    sums: dict[int, Tensor] = {}
    for group in groups:
        members, terms = [variables[index] for index in group], []
        for gradients, device in zip(towers, devices, strict=True):
            with tf.device(device):
                terms.append(packing.pack([tf.convert_to_tensor(gradients[index]) for index in group]))
        with tf.device(members[0].device):
            sums.update(zip(group, packing.unpack(reduce(tf.add, terms), members), strict=True))
    return [sums[index] for index in range(len(variables))]


def accumulate(variables: Sequence[tf.Variable], gradients: Sequence[Tensor]) -> tuple[tf.Operation, list[Tensor]]:
    """An op that adds a pass's gradients to running sums; and the last pass's totals, which also clear the sums."""
    additions, totals = [], []
    for variable, gradient in zip(variables, gradients, strict=True):
        with tf.device(variable.device):
            zeros = tf.zeros(variable.shape)
            running = tf1.Variable(zeros, trainable=False, collections=[tf1.GraphKeys.LOCAL_VARIABLES])
            additions.append(running.assign_add(gradient, read_value=False))
            with tf.control_dependencies(additions[-1:]):
                total = running.read_value()
            with tf.control_dependencies([total]), tf.control_dependencies([running.assign(zeros, read_value=False)]):
                totals.append(tf.identity(total))
    return tf.group(additions), totals


def all_reduce(
    variables: Sequence[tf.Variable],
    gradients: Sequence[Tensor],
    device: str,
    copies: int,
    method: str,
    dtype: tf.DType,
) -> list[Tensor]:
    """For one copy of the weights, the sum over all `copies` on all hosts. It leaves from `device`, as `dtype`.

    A bucket is sent as soon as the backward pass has filled it. Under XLA, that is when the whole pass ends.
    """
    reduced = list(gradients)
    earlier: list[Tensor] = []
    for number, bucket in enumerate(_buckets(gradients)):
        members = [gradients[index] for index in bucket]
        homes, here = [variables[index].device for index in bucket], [device] * len(bucket)
        gathered = packing.sent(members, homes, here)
        with tf.device(device):
            packed = packing.pack(gathered)
            with tf.control_dependencies(earlier):
                total = collective_sum(tf.cast(packed, dtype), GRADIENTS, copies, _FIRST_INSTANCE_KEY + number, method)
            parts = packing.unpack(tf.cast(total, packed.dtype), members)
        # NCCL hangs unless all devices launch in one order. The ring takes any.
        earlier = [total] if method == "nccl" else []
        for index, part in zip(bucket, packing.sent(parts, here, homes), strict=True):
            reduced[index] = part
    return reduced


def sum_over_hosts(ballot: Tensor, hosts: int) -> Tensor:
    """Of a few numbers, on the CPU. They go round the ring while the gradients do, and so cost no time of their own."""
    with tf.device("/device:CPU:0"):
        return collective_sum(ballot, BALLOTS, hosts, _BALLOT_INSTANCE_KEY)


def _buckets(gradients: Sequence[Tensor]) -> Iterator[list[int]]:
    bucket, size = [], 0
    for index in reversed(range(len(gradients))):
        bucket.append(index)
        size += gradients[index].shape.num_elements() * gradients[index].dtype.size
        if size >= BUCKET_BYTES or index == 0:
            yield bucket
            bucket, size = [], 0
