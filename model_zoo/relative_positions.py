"""Biases of attention scores that depend on how far apart two cells of a window are.

A table has a value for each offset of rows, offset of columns and head. All of it is in float32.
"""

from collections.abc import Callable

import tensorflow as tf

from model_zoo.initializers import he_fan_in, zeros
from model_zoo.layers import dense, relu
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import SMALL_VALUES, small_dense
from model_zoo.windows import Side, Sides, is_known

LOOKUP_OP = "position_lookup"  # by this name a trace leaves these products out of an image's MACs
TABLE = "position_table"


def learned_bias(net: Scope, heads: int, window: Sides, trained: tuple[int, int], class_token: bool = False) -> Tensor:
    """From a table that was made for windows of the `trained` size (Liu et al., arXiv:2103.14030).

    A class token comes first, and has three more values: as the query, as the key, and as both (arXiv:2106.08254).
    """
    rows, columns = (2 * side - 1 for side in trained)
    table = net.exact().variable(TABLE, (rows * columns + 3 * class_token, heads), SMALL_VALUES)
    offsets, own = tf.split(table, [rows * columns, 3]) if class_token else (table, None)
    bias = bias_from_table(resized_table(tf.reshape(offsets, (rows, columns, heads)), window), window)
    if own is None:
        return bias
    count, (as_query, as_key, as_both) = window[0] * window[1], tf.unstack(own[:, :, None, None])
    first_row = tf.concat([as_both, tf.tile(as_query, (1, 1, count))], 2)
    return tf.concat([first_row, tf.concat([tf.tile(as_key, (1, count, 1)), bias], 2)], 1)


def distance_bias(net: Scope, heads: int, side: int) -> Tensor:
    """From a table that does not tell left from right, nor up from down (Graham et al., arXiv:2104.01136)."""
    table = tf.reshape(net.exact().variable(TABLE, (heads, side * side), zeros), (heads, side, side))
    distances = tf.abs(_differences(side))
    return _looked_up(table, distances, distances, (side, side))


def computed_table(
    net: Scope, heads: int, window: Sides, width: int, code: Callable[[Tensor], Tensor], bias: bool = True
) -> Tensor:
    """From a small MLP, whose input is a `code` of the two offsets (Liu et al., arXiv:2111.09883)."""
    rows, columns = (_offsets(side) for side in window)
    pairs = tf.stack([rows[:, None] + 0 * columns, columns + 0 * rows[:, None]], -1)
    hidden = relu(dense(net.exact() / "fc1", tf.reshape(code(pairs), (-1, 2)), width, initializer=he_fan_in))
    table = small_dense(net.exact() / "fc2", hidden, heads, bias=bias)
    return tf.reshape(table, (2 * window[0] - 1, 2 * window[1] - 1, heads))


def signed_log(x: Tensor) -> Tensor:
    return tf.sign(x) * tf.math.log(1 + tf.abs(x))


def bias_from_table(table: Tensor, window: Sides) -> Tensor:
    """(heads, queries, keys), from a table by the query's place less the key's."""
    rows, columns = (_differences(side) + side - 1 for side in window)
    return _looked_up(tf.transpose(table, (2, 0, 1)), rows, columns, window)


def resized_table(table: Tensor, window: Sides) -> Tensor:
    """The table for another window. A smaller one takes the middle, and a larger one stretches the far offsets."""
    trained = (table.shape[0] + 1) // 2, (table.shape[1] + 1) // 2
    if is_known(window, trained):
        return table
    rows, columns = (_offset_weights(*pair) for pair in zip(window, trained, strict=True))
    return tf.transpose(_between(rows, tf.transpose(table, (2, 0, 1)), columns), (1, 2, 0))


def _offset_weights(side: Side, trained: int) -> Tensor:
    """Interpolates at a power of each offset, which keeps the neighbours' values and maps the ends onto each other."""
    offsets, farthest = _offsets(side), tf.maximum(tf.cast(side - 1, tf.float32), 2)
    power = tf.minimum(tf.math.log(max(trained - 1.0, 1.0)) / tf.math.log(farthest), 1)
    places = tf.sign(offsets) * tf.minimum(tf.abs(offsets) ** power, trained - 1)
    return relu(1 - tf.abs(places[:, None] - _offsets(trained)))


def _offsets(side: Side) -> Tensor:
    return tf.cast(tf.range(1 - side, side), tf.float32)


def _differences(side: Side) -> Tensor:
    return tf.reshape(tf.range(side)[:, None] - tf.range(side), (-1,))


def _looked_up(table: Tensor, row_places: Tensor, column_places: Tensor, window: Sides) -> Tensor:
    """By products with one-hot matrices, since a gather's gradient is not repeatable on a GPU."""
    (rows, columns), heads, sizes = window, table.shape[0], tf.shape(table)
    found = _between(tf.one_hot(row_places, sizes[1]), table, tf.one_hot(column_places, sizes[2]))
    by_query = tf.transpose(tf.reshape(found, (heads * rows, rows, columns, columns)), (0, 2, 1, 3))
    return tf.reshape(by_query, (heads, rows * columns, rows * columns))


def _between(rows: Tensor, table: Tensor, columns: Tensor) -> Tensor:
    return tf.matmul(tf.matmul(rows, table, name=LOOKUP_OP), tf.transpose(columns), name=LOOKUP_OP)
