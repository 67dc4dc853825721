"""An image that the body sees in pieces: as tiles, with its bands in threes, or both.

The pieces lie along the batch's axis, so any network runs on them as it is. No tensor here has over four axes, which
every export format can transpose.
"""

import tensorflow as tf

from model_zoo.errors import UserError
from model_zoo.layers import global_avg_pool
from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Scope, Tensor
from model_zoo.windows import sides


def cut_into_pieces(images: Tensor, steps: Preprocessing) -> Tensor:
    """All tiles of the first three bands, image by image and row by row, and then those of the next three."""
    if steps.tiles:
        images = _cut_into_tiles(images, *steps.tiles)
    if steps.threes > 1:
        filled = tf.concat([images, *[images[..., -1:]] * (-steps.channels % 3)], -1)
        images = tf.concat(tf.split(filled, steps.threes, -1), 0)
    return images


def join_pieces(net: Scope, features: Tensor, steps: Preprocessing) -> Tensor:
    """One vector an image: each three bands' features side by side, and of those the tiles' mean and maximum.

    The stages that `net` has collected become maps of whole images.
    """
    if steps.pieces == 1:
        return features
    if net.stages:
        net.stages.update({stage: stitch(_side_by_side(maps, steps), steps) for stage, maps in net.stages.items()})
    if net.class_tokens:
        tokens = {stage: tf.reduce_mean(_by_tile(token, steps), 1) for stage, token in net.class_tokens.items()}
        net.class_tokens.update(tokens)
    vectors = global_avg_pool(features)
    if not steps.tiles:
        return _side_by_side(vectors, steps)
    by_tile = _by_tile(vectors, steps)
    return tf.concat([tf.reduce_mean(by_tile, 1), tf.reduce_max(by_tile, 1)], -1)


def stitch(maps: Tensor, steps: Preprocessing) -> Tensor:
    """The tiles' maps as one map for each image."""
    if not steps.tiles:
        return maps
    (rows, columns), (height, width), channels = steps.tiles, sides(maps), maps.shape[-1]
    strips = tf.transpose(tf.reshape(maps, (-1, columns, height, width * channels)), (0, 2, 1, 3))
    return tf.reshape(strips, (-1, rows * height, columns * width, channels))


def _cut_into_tiles(images: Tensor, rows: int, columns: int) -> Tensor:
    if (images.shape[1] or 0) % rows or (images.shape[2] or 0) % columns:
        raise UserError(
            f"Images of {images.shape[1]}x{images.shape[2]} pixels cannot be cut into the model's {rows}x{columns} "
            "equal tiles. Resize them with its `preprocess`."
        )
    (whole_height, whole_width), channels = sides(images), images.shape[-1]
    height, width = whole_height // rows, whole_width // columns
    strips = tf.transpose(tf.reshape(images, (-1, height, columns, width * channels)), (0, 2, 1, 3))
    return tf.reshape(strips, (-1, height, width, channels))


def _side_by_side(x: Tensor, steps: Preprocessing) -> Tensor:
    return tf.concat(tf.split(x, steps.threes), -1) if steps.threes > 1 else x


def _by_tile(vectors: Tensor, steps: Preprocessing) -> Tensor:
    joined = _side_by_side(vectors, steps)
    return tf.reshape(joined, (-1, steps.tile_count, joined.shape[-1]))
