"""The task of naming any number of classes for each image."""

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
from model_zoo.forward import HEAD
from model_zoo.scope import Tensor
from model_zoo.weights.model_file import Weights


class MultiLabelClassifier(ImageClassifier):
    """An ImageClassifier whose `labels` have a 0 or a 1 for each class."""

    def inputs(self) -> list[tf.TensorSpec]:
        images, _ = super().inputs()
        return [images, tf.TensorSpec((None, len(self.classes)), tf.uint8, "labels")]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Binary cross-entropy. It is linear in the target, so a mixed image's loss is the mix of two losses."""
        smoothing = self.config.label_smoothing
        return sigmoid_loss(logits, tf.cast(labels, tf.float32) * (1 - smoothing) + smoothing / 2)

    def _name_outputs(self, logits: Tensor, labels: Tensor) -> None:
        is_wrong = tf.reduce_any(tf.not_equal(logits > 0, labels > 0), 1)
        tf.cast(is_wrong, tf.float32, name="incorrect_vector")


def sigmoid_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return with_gradient_of_sum(tf.reduce_mean(tf.nn.softplus(logits) - targets * logits), logits.shape[1])


def with_gradient_of_sum(mean: Tensor, classes: int) -> Tensor:
    """The value stays the mean over the classes, as in validation.

    The gradient is that of their sum, which is about as large as softmax's. So one rate suits any number of classes.
    """
    return mean + (classes - 1) * (mean - tf.stop_gradient(mean))


def start_at_class_shares(weights: Weights, train: Source) -> None:
    """Give the new rows of a head their classes' odds. From even odds, the first steps would only learn to say no."""
    counts = train.class_counts()
    biases = [name for name in weights if name.startswith(f"{HEAD}/") and name.endswith("bias")]
    if counts is not None and biases and weights[biases[-1]].shape == counts.shape:
        bias, log_odds = weights[biases[-1]], np.log((counts + 1) / (len(train) - counts + 1))
        weights[biases[-1]] = np.where(bias == 0, log_odds, bias).astype(np.float32)
