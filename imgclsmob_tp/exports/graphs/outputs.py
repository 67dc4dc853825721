"""What an export gives for a batch of images."""

from collections.abc import Mapping

import tensorflow as tf

from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.folding import FoldedModel
from model_zoo.scope import Tensor


def export_outputs(model: FoldedModel, images: Tensor, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A calibrated model's thresholds add `decisions`, and its gate `unknown` and `unknown_score`."""
    info, (logits, features) = model.info, model(images, matrices)
    outputs = {"logits": logits, **Targets.of(info).outputs(tf_ops, logits)}
    if gate := info.gate:
        outputs["unknown_score"] = _unknown_scores(features, gate)
        outputs["unknown"] = outputs["unknown_score"] > gate.threshold
    return {name: tf.identity(value, name) for name, value in outputs.items()}


def _unknown_scores(features: Tensor, gate: Gate) -> Tensor:
    # int8 takes each tensor's range from known images, and would clip a stranger's score to theirs. A row of zeros,
    # which scores 1, keeps the ranges wide.
    widened = tf.pad(tf.math.l2_normalize(features, 1), [(0, 1), (0, 0)])
    nearest = tf.math.top_k(tf.matmul(widened, gate.references.T), gate.neighbours).values
    return (1 - tf.reduce_mean(nearest, 1))[:-1]
