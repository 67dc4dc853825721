"""Mixup and CutMix: each image of a lane's batch is mixed with its partner in the reversed batch."""

import tensorflow as tf

from model_zoo.scope import Tensor

_STREAMS = 4  # the kind, two gammas, and the box's centre


def mix(images: Tensor, mixup: float, cutmix: float, seed: Tensor) -> tuple[Tensor, Tensor]:
    """The mixed uint8 images, and the share of each that is still its own."""
    with tf.device("/device:CPU:0"):  # a GPU draws other gammas from the same seed
        seeds = tf.random.split(seed, _STREAMS, alg="philox")
        cut_chance = 0.5 if mixup and cutmix else float(bool(cutmix))
        cuts = tf.random.stateless_uniform((), seeds[0], alg="philox") < cut_chance
        alpha = tf.cast(tf.where(cuts, float(cutmix), float(mixup)), tf.float64)
        own, other = (tf.random.stateless_gamma((), seeds[index], alpha, dtype=tf.float64) for index in (1, 2))
        share = tf.cast(own / (own + other), tf.float32)
        centre = tf.random.stateless_uniform((2,), seeds[3], alg="philox")
    rows, columns = (_run(tf.shape(images)[axis + 1], centre[axis], tf.sqrt(1 - share)) for axis in (0, 1))
    kept = tf.where(cuts, 1 - rows[:, None, None] * columns[:, None], share)
    pixels = tf.cast(images, tf.float32)
    mixed = tf.cast(tf.round(kept * pixels + (1 - kept) * tf.reverse(pixels, [0])), tf.uint8)
    # A box that hangs over an edge is smaller than was drawn, so the share is counted afresh.
    return tf.ensure_shape(mixed, images.shape), tf.where(cuts, tf.reduce_mean(kept), share)


def _run(size: Tensor, centre: Tensor, length: Tensor) -> Tensor:
    """1 for the pixels of a side that lie in a run. Its centre and length are shares of the side."""
    positions = (tf.cast(tf.range(size), tf.float32) + 0.5) / tf.cast(size, tf.float32)
    return tf.cast(tf.abs(positions - centre) < length / 2, tf.float32)
