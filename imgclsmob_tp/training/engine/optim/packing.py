"""Sending many small tensors between GPUs as one. A copy of a few bytes costs about as much as one of a megabyte."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import tensorflow as tf

from model_zoo.scope import Tensor

SMALL_BYTES = 4 * 2**20  # a larger tensor travels alone, and so as soon as it is ready
PACK_BYTES = 16 * 2**20


def is_worth_packing(devices: Iterable[str]) -> bool:
    """CPU devices share their memory, so nothing is copied between them."""
    distinct = set(devices)
    return len(distinct) > 1 and all("GPU" in device for device in distinct)


def packs(tensors: Sequence[Tensor], routes: Sequence[Hashable]) -> list[list[int]]:
    """Their indices, in groups that can travel together: small, and of one route and type."""
    groups: list[list[int]] = []
    filling: dict[Hashable, list[int]] = {}
    sizes: dict[Hashable, int] = defaultdict(int)
    for index, (tensor, route) in enumerate(zip(tensors, routes, strict=True)):
        size, kind = (tensor.shape.num_elements() or 0) * tensor.dtype.size, (route, tensor.dtype)
        if not (0 < size < SMALL_BYTES and tensor.dtype.is_floating):
            groups.append([index])
            continue
        if kind not in filling or sizes[kind] + size > PACK_BYTES:
            filling[kind], sizes[kind] = [], 0
            groups.append(filling[kind])
        filling[kind].append(index)
        sizes[kind] += size
    return groups


def pack(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else tf.concat([tf.reshape(each, [-1]) for each in tensors], axis=0)


def unpack(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    if len(like) == 1:
        return [packed]
    parts = tf.split(packed, [each.shape.num_elements() for each in like])
    return [tf.reshape(part, each.shape) for part, each in zip(parts, like, strict=True)]


def sent(tensors: Sequence[Tensor], sources: Sequence[str], targets: Sequence[str]) -> list[Tensor]:
    """The values, each ready for use on its target device."""
    arrived = list(tensors)
    for group in packs(tensors, list(zip(sources, targets, strict=True))):
        source, target, members = sources[group[0]], targets[group[0]], [tensors[index] for index in group]
        if is_worth_packing((source, target)):
            with tf.device(source):
                packed = pack(members)
            with tf.device(target):
                for index, value in zip(group, unpack(packed, members), strict=True):
                    arrived[index] = value
    return arrived


def pack_reads(operations: Iterable[tf.Operation]) -> None:
    """Have the towers' `operations` get the variables of other devices in packs.

    A model makes its variables one by one as it goes, so what travels together is known only afterwards. Call this once
    the gradients are built, since they must still lead to the variables.
    """
    variables = {variable.op: variable for variable in tf.compat.v1.global_variables()}
    uses: dict[tf.Operation, list[tuple[tf.Operation, int]]] = defaultdict(list)  # a variable's, as (op, input)
    for operation in operations:
        for position, tensor in enumerate(operation.inputs):
            # A read that waits for something, such as an assignment, has to stay where it is.
            if tensor.op.type == "ReadVariableOp" and not tensor.op.control_inputs:
                handle = tensor.op.inputs[0].op
                if handle in variables and operation.device and is_worth_packing((handle.device, operation.device)):
                    uses[handle].append((operation, position))
    handles = list(uses)
    for group in packs([variables[handle] for handle in handles], [handle.device for handle in handles]):
        members = [variables[handles[index]] for index in group]
        with tf.device(members[0].device):
            packed = pack([variable.read_value() for variable in members])
        on_towers: dict[str, list[Tensor]] = {}
        for place, index in enumerate(group):
            for operation, position in uses[handles[index]]:
                if operation.device not in on_towers:
                    with tf.device(operation.device):
                        on_towers[operation.device] = unpack(packed, members)
                operation._update_input(position, on_towers[operation.device][place])
