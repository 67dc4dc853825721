"""A SavedModel is a program, and its ops can read and write files. Ours only compute."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from imgclsmob_tp.runtime.errors import UserError, first_few
from model_zoo.kernels.tf_private import SavedModel

_HARMLESS_WITH_STATE = {
    *("VarHandleOp", "ReadVariableOp", "AssignVariableOp", "DisableCopyOnRead", "VarIsInitializedOp"),
    *("StatefulPartitionedCall", "If", "While", "Case", "Assert"),
}
_OF_THE_SAVER = {"SaveV2", "MergeV2Checkpoints", "RestoreV2", "ShardedFilename"}
# TensorFlow declares some of these to have no state.
_REACHING_OUT = re.compile("File|Debug|PyFunc|Print|Reader|Dataset|ImmutableConst")


def refuse_side_effects(folder: Path) -> None:
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (graph,) = saved.meta_graphs
    functions = {function.signature.name: function.node_def for function in graph.graph_def.library.function}
    if not graph.object_graph_def.nodes:  # then TensorFlow would run the top graph, which calls the saver
        raise UserError(f"{folder} is a SavedModel of TensorFlow 1, so `export` did not write it. Give one of its.")
    called = set(graph.object_graph_def.concrete_functions)
    called |= {name for nodes in functions.values() for node in nodes for name in _functions_in(node.attr)}
    ops = {
        node.op for name, nodes in functions.items() for node in nodes if name in called or node.op not in _OF_THE_SAVER
    }
    known = tf.Graph()
    if unsafe := sorted(
        op for op in ops - _HARMLESS_WITH_STATE if _REACHING_OUT.search(op) or known.op_def_for_type(op).is_stateful
    ):
        raise UserError(
            f"{folder} has ops that `export` never writes, and that may reach outside the model: {first_few(unsafe)}. "
            "It is not run. Export it anew."
        )


def _functions_in(attributes: Any) -> Iterator[str]:
    for value in attributes.values():
        for function in (value.func, *value.list.func):
            if function.name:
                yield function.name
                yield from _functions_in(function.attr)
