"""Summing gradients over towers, passes and hosts, in an order that repeats."""

from collections.abc import Iterator, Sequence
from functools import reduce

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from model_zoo.scope import Tensor

BUCKET_BYTES = 16 * 2**20
_GROUP_KEY = 1
_FIRST_INSTANCE_KEY = 100


def sum_on(variables: Sequence[tf.Variable], towers: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """The towers' sum, beside each variable. One at a time, since AddN's order depends on timing."""
    sums = []
    for variable, gradients in zip(variables, zip(*towers, strict=True), strict=True):
        with tf.device(variable.device):
            sums.append(reduce(tf.add, map(tf.convert_to_tensor, gradients)))
    return sums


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


def all_reduce(copies: Sequence[Sequence[Tensor]], devices: Sequence[str], hosts: int) -> list[list[Tensor]]:
    """For each local copy, the sum over all copies on all hosts.

    A bucket is sent as soon as the backward pass has filled it, while the pass goes on.
    """
    reduced = [list(gradients) for gradients in copies]
    for number, bucket in enumerate(_buckets(copies[0])):
        for gradients, device in zip(reduced, devices, strict=True):
            with tf.device(device):
                total = tf.raw_ops.CollectiveReduceV2(
                    input=tf.concat([tf.reshape(gradients[index], [-1]) for index in bucket], axis=0),
                    group_size=hosts * len(copies),
                    group_key=_GROUP_KEY,
                    instance_key=_FIRST_INSTANCE_KEY + number,
                    ordering_token=[],
                    merge_op="Add",
                    final_op="Id",
                    communication_hint="ring",  # NCCL needs one launch order on all devices; the ring does not
                )
                parts = tf.split(total, [gradients[index].shape.num_elements() for index in bucket])
                for index, part in zip(bucket, parts, strict=True):
                    gradients[index] = tf.reshape(part, gradients[index].shape)
    return reduced


def _buckets(gradients: Sequence[Tensor]) -> Iterator[list[int]]:
    bucket, size = [], 0
    for index in reversed(range(len(gradients))):
        bucket.append(index)
        size += gradients[index].shape.num_elements() * gradients[index].dtype.size
        if size >= BUCKET_BYTES or index == 0:
            yield bucket
            bucket, size = [], 0
