"""What an export gives for a batch of images."""

from collections.abc import Mapping

import tensorflow as tf

from model_zoo.calibration import Gate
from model_zoo.folding import FoldedModel
from model_zoo.scope import Tensor
from model_zoo.weights.model_file import ModelInfo


def export_outputs(model: FoldedModel, images: Tensor, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A calibrated model's thresholds add `decisions`, and its gate `unknown` and `unknown_score`."""
    info, (logits, features) = model.info, model(images, matrices)
    outputs = {"logits": logits, "probabilities": tf.sigmoid(logits) if info.multi_label else tf.nn.softmax(logits)}
    if info.calibration and info.calibration.thresholds:
        outputs["decisions"] = _decisions(logits, info)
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


def _decisions(logits: Tensor, info: ModelInfo) -> Tensor:
    """True for each chosen class."""
    shifted = logits + info.offsets
    if info.multi_label:
        return shifted > 0
    is_second = shifted[:, 1:] > shifted[:, :1]
    return tf.concat([~is_second, is_second], 1)
