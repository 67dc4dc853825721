"""A model whose gradient overflows float16 in one lane of one step."""

import tensorflow as tf

from imgclsmob_tp import ImageClassifier
from imgclsmob_tp.training.engine.lane import current_lane


def overflowing(step, lane):
    class Overflowing(ImageClassifier):
        def loss(self, logits, labels):
            loss = super().loss(logits, labels)
            factor = tf.where(tf.reduce_all(tf.equal(current_lane().step_and_lane, (step, lane))), 1e9, 1.0)
            return tf.stop_gradient(loss) + factor * (loss - tf.stop_gradient(loss))

    return Overflowing()
