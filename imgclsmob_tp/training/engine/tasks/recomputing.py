"""Gradient checkpointing (Chen et al., arXiv:1604.06174), as an edit of the finished graph.

The backward pass is rewired to copies of each block's ops, which run just before it needs them. So it works for any
network. The copies draw from the same seeds, and only the original ops lead to BatchNorm's next statistics.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from model_zoo.kernels.tf_private import xla_optimization_barrier
from model_zoo.scope import Store, Tensor, VariableSpec

Use = tuple[tf.Operation, int]  # an op, and the position of one of its inputs


class BlockRecorder:
    """A store that notes where each block's ops begin in the graph: at the first read of one of its variables."""

    def __init__(self, store: Store, depths: Mapping[str, int]) -> None:
        self._store, self._depths = store, depths
        self._graph = tf1.get_default_graph()
        self._depth: int | None = None
        self._starts: list[int] = []
        self._end = 0

    def read(self, spec: VariableSpec) -> Tensor:
        depth = self._depths.get(spec.name, 0)
        if depth != self._depth:
            self._depth = depth
            self._starts.append(len(self._graph.get_operations()))
        return self._store.read(spec)

    def update(self, name: str, value: Tensor) -> None:
        self._store.update(name, value)

    def end_forward_pass(self) -> None:
        self._end = len(self._graph.get_operations())

    def recompute(self, gradients: Sequence[Tensor], under_xla: bool = False) -> None:
        """Have `gradients` keep only what passes between blocks, and compute the rest again."""
        operations = self._graph.get_operations()
        backward = _leading_to(gradients, set(operations[self._end :]))
        blocks = [operations[start:end] for start, end in pairwise([*self._starts, self._end])]
        block_of = {operation: number for number, block in enumerate(blocks) for operation in block}
        kept = {
            tensor.ref()
            for operation, number in block_of.items()
            for tensor in operation.inputs
            if block_of.get(tensor.op) != number or not _is_repeatable(tensor.op)
        }
        uses: dict[int, list[Use]] = defaultdict(list)
        for operation in (each for each in operations[self._end :] if each in backward):
            for position, tensor in enumerate(operation.inputs):
                if tensor.op in block_of and tensor.ref() not in kept and _is_repeatable(tensor.op):
                    uses[block_of[tensor.op]].append((operation, position))
        # The head and the last block are needed as soon as they are computed, so copies of them would save nothing.
        for later, number in pairwise(sorted(uses, reverse=True)):
            if number < len(blocks) - 2:
                after = list(dict.fromkeys(operation for operation, _ in uses[later]))
                _rewire(blocks[number], kept, uses[number], after, under_xla)


def _rewire(
    block: list[tf.Operation], kept: set[object], uses: list[Use], after: list[tf.Operation], under_xla: bool
) -> None:
    """Copy the block's ops that `uses` need. They wait for `after`, the ops that use the next block's values."""
    wanted = _leading_to(
        (operation.inputs[position] for operation, position in uses), set(filter(_is_repeatable, block)), kept
    )
    originals = [operation for operation in block if operation in wanted]
    entries = {
        tensor.ref(): tensor
        for operation in originals
        for tensor in operation.inputs
        if tensor.ref() in kept and tensor.op.type != "Const"
    }
    values = _behind_barrier(entries, after) if under_xla else {}
    copies: dict[tf.Operation, tf.Operation] = {}
    for original in originals:
        inputs = [values.get(tensor.ref(), tensor) for tensor in original.inputs]
        waits = [copies[each] for each in original.control_inputs if each in copies]
        if not under_xla and all(tensor.ref() in kept for tensor in original.inputs):
            waits += after
        copies[original] = _copy(original, inputs, waits)
        pairs = zip(original.outputs, copies[original].outputs, strict=True)
        values |= {old.ref(): new for old, new in pairs if old.ref() not in kept}
    for operation, position in uses:
        operation._update_input(position, values[operation.inputs[position].ref()])


def _behind_barrier(entries: dict[object, Tensor], after: list[tf.Operation]) -> dict[object, Tensor]:
    """XLA ignores control dependencies, and would merge each copy with its original."""
    held = {key: tensor for key, tensor in entries.items() if tensor.dtype.is_floating or tensor.dtype == tf.uint8}
    results = [each.outputs[0] for each in after if each.outputs and each.outputs[0].dtype.is_floating]
    return dict(zip(held, xla_optimization_barrier([*held.values(), *results]), strict=False))


def _copy(original: tf.Operation, inputs: list[Tensor], waits: list[tf.Operation]) -> tf.Operation:
    with tf.control_dependencies(waits), tf.device(original.device):
        copy = original.graph.create_op(
            original.type,
            inputs,
            [tensor.dtype for tensor in original.outputs],
            name=f"recomputed/{original.name}",
            attrs=dict(original.node_def.attr),
        )
    for old, new in zip(original.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
    return copy


def _is_repeatable(operation: tf.Operation) -> bool:
    """Variables, constants and a user's own stateful random ops keep their first values."""
    return bool(operation.inputs) and not operation.op_def.is_stateful


def _leading_to(tensors: Iterable[Tensor], among: set[tf.Operation], kept: Iterable[object] = ()) -> set[tf.Operation]:
    """Those of `among` that are needed to compute the tensors, given the kept ones."""
    found: set[tf.Operation] = set()
    waiting = list(tensors)
    while waiting:
        tensor = waiting.pop()
        if tensor.op in among and tensor.op not in found and tensor.ref() not in kept:
            found.add(tensor.op)
            waiting += tensor.op.inputs
    return found
