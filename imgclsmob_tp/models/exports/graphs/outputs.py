"""What an export gives for a batch of images."""

import re
from collections.abc import Mapping
from contextlib import ExitStack

import tensorflow as tf

from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.targets import ACCEPTED, Targets
from model_zoo import forward
from model_zoo.calibration import Gate
from model_zoo.folding import FoldedModel
from model_zoo.scope import Scope, Tensor, VariableSpec
from model_zoo.stores import GivenValues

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


def export_outputs(model: FoldedModel, images: Tensor, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights are constants, except `matrices`. A gate adds `unknown` and `unknown_score`."""
    info = model.info
    with ExitStack() as name_scope:
        net = Scope(_NamingOps({**model.weights, **matrices}, name_scope), folded=model.left, is_exported=True)
        logits, features, *distances = forward.all_outputs(net, info, images)
    with tf.name_scope(ANSWERS):
        outputs = {"logits": logits} | ({} if info.answers_by_gate else Targets.of(info).outputs(tf_ops, logits))
        if distances:
            outputs["patch_distances"] = distances[0]
        if gate := info.gate:
            outputs["unknown_score"] = -logits[:, 0] if distances else _unknown_scores(features, gate)
            outputs["unknown"] = outputs["unknown_score"] > gate.threshold
            if ACCEPTED in outputs:
                outputs[ACCEPTED] &= ~outputs["unknown"]
    return {name: tf.identity(value, re.sub(r"[^\w.]", "_", name, flags=re.ASCII)) for name, value in outputs.items()}


def _unknown_scores(features: Tensor, gate: Gate) -> Tensor:
    # int8 takes each tensor's range from known images, and would clip a stranger's score to theirs. A row of zeros,
    # which scores 1, keeps the ranges wide.
    widened = tf.pad(tf.math.l2_normalize(features, 1), [(0, 1), (0, 0)])
    nearest = tf.math.top_k(tf.matmul(widened, gate.references.T), gate.neighbours).values
    return (1 - tf.reduce_mean(nearest, 1))[:-1]
