"""What an export gives for a batch of images."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import tensorflow as tf

from imgclsmob_tp.formats.record import Record
from imgclsmob_tp.formats.upgrade import model_record
from imgclsmob_tp.models.input_columns import CategoryColumn, InputColumns, NumberColumn, column_weights
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.pooling import CASE_PREFIX, case_logits
from imgclsmob_tp.targets.targets import ACCEPTED, Targets
from model_zoo import forward
from model_zoo.calibration import Gate
from model_zoo.folding import FoldedModel
from model_zoo.scope import Scope, Tensor, VariableSpec
from model_zoo.stores import GivenValues
from model_zoo.weights.model_file import ModelInfo

ANSWERS = "answers"  # the name scope of the ops after the network


class _NamingOps(GivenValues):
    """Names each op after the last layer that read a weight, so that int8 can say which layers stay in float."""

    def __init__(self, values: Mapping[str, Tensor], name_scope: ExitStack) -> None:
        super().__init__(values)
        self._name_scope = name_scope

    def read(self, spec: VariableSpec) -> Tensor:
        layer, _, name = spec.name.rpartition("/")
        if name not in ("bias", "beta"):
            self._name_scope.close()
            self._name_scope.enter_context(tf.name_scope(re.sub(r"[^\w./]", "_", layer, flags=re.ASCII)))
        return super().read(spec)


def export_outputs(
    model: FoldedModel, images: Tensor, columns: Sequence[Tensor], matrices: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The weights are constants, except `matrices`. A gate adds `unknown` and `unknown_score`.

    A model of cases also gives each output with `case_` before its name: one row, for the whole batch as one case.
    """
    info = model.info
    with ExitStack() as name_scope:
        net = Scope(_NamingOps({**model.weights, **matrices}, name_scope), folded=model.left, is_exported=True)
        logits, features, *distances = forward.all_outputs(net, info, images)
    with tf.name_scope(ANSWERS):
        if columns:  # here, so that their share stays in float under any quantisation
            logits += tf.matmul(_encoded(InputColumns.of(info), columns), column_weights(info, model.weights))
        scores = None
        if gate := info.gate:
            scores = -logits[:, 0] if distances else _unknown_scores(features, gate)
        outputs = _answers(info, logits, scores) | ({"patch_distances": distances[0]} if distances else {})
        if pooling := Record.from_json(model_record(info.training)).pooling:
            pooled = case_logits(tf_ops, Targets.of(info), pooling, logits)
            of_case = _answers(info, pooled, None if scores is None else tf.reduce_max(scores, keepdims=True))
            outputs |= {CASE_PREFIX + name: value for name, value in of_case.items()}
    return {name: tf.identity(value, re.sub(r"[^\w.]", "_", name, flags=re.ASCII)) for name, value in outputs.items()}


def _answers(info: ModelInfo, logits: Tensor, unknown_scores: Tensor | None) -> dict[str, Tensor]:
    outputs = {"logits": logits} | ({} if info.answers_by_gate else Targets.of(info).outputs(tf_ops, logits))
    if info.gate and unknown_scores is not None:
        outputs |= {"unknown_score": unknown_scores, "unknown": unknown_scores > info.gate.threshold}
        if ACCEPTED in outputs:
            outputs[ACCEPTED] &= ~outputs["unknown"]
    return outputs


def _encoded(columns: InputColumns, inputs: Sequence[Tensor]) -> Tensor:
    parts = []
    for column, values in zip(columns, (tf.reshape(each, (-1, 1)) for each in inputs), strict=True):
        if isinstance(column, CategoryColumn):
            known = column.categories if values.dtype == tf.string else range(column.width)
            is_each = tf.cast(tf.equal(values, tf.constant([list(known)], values.dtype)), tf.float32)
            parts += column.features(is_each, tf.reduce_sum(is_each, 1, keepdims=True))
        elif isinstance(column, NumberColumn):
            is_missing = tf.math.is_nan(values)
            parts += column.features(tf, tf.where(is_missing, 0.0, values), tf.cast(is_missing, tf.float32))
    return tf.concat(parts, 1)


def _unknown_scores(features: Tensor, gate: Gate) -> Tensor:
    # int8 takes each tensor's range from known images, and would clip a stranger's score to theirs. A row of zeros,
    # which scores 1, keeps the ranges wide.
    widened = tf.pad(tf.math.l2_normalize(features, 1), [(0, 1), (0, 0)])
    nearest = tf.math.top_k(tf.matmul(widened, gate.references.T), gate.neighbours).values
    return (1 - tf.reduce_mean(nearest, 1))[:-1]
