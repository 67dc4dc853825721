"""Groups of tokens and their relative positions, against their definitions."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from model_zoo.relative_positions import bias_from_table, resized_table
from model_zoo.windows import in_grids, in_shifted_windows, in_windows

MAPS = np.random.default_rng(0).normal(size=(2, 4, 6, 3)).astype(np.float32)
CELLS = list(product(range(4), range(6)))


def group_sums(tokens):
    return tf.reduce_sum(tokens, 1, keepdims=True) + 0 * tokens


def sums_by(group_of):
    sums = [sum(MAPS[:, *other] for other in CELLS if group_of(*other) == group_of(*cell)) for cell in CELLS]
    return np.stack(sums, 1).reshape(MAPS.shape)


def test_windows_group_neighbours_and_grids_group_distant_cells():
    maps = tf.constant(MAPS)
    np.testing.assert_allclose(in_windows(maps, (3, 4), group_sums), sums_by(lambda r, c: (r // 3, c // 4)), atol=1e-5)
    np.testing.assert_allclose(in_grids(maps, (2, 2), group_sums), sums_by(lambda r, c: (r % 2, c % 3)), atol=1e-5)


def test_shifted_windows_never_join_opposite_edges():
    def unmasked_sums(tokens, bias):
        return tf.tile(tf.exp(bias[:, 0]), (2, 1, 1)) @ tokens

    found = in_shifted_windows(tf.constant(MAPS), (2, 3), (1, 1), tf.zeros((1, 6, 6)), unmasked_sums)
    np.testing.assert_allclose(found, sums_by(lambda r, c: ((r - 1) // 2, (c - 1) // 3)), atol=1e-5)


def test_a_bias_is_the_tables_value_for_the_offset():
    table, cells = np.arange(30.0, dtype=np.float32).reshape(3, 5, 2), list(product(range(2), range(3)))
    expected = [[table[row - r + 1, column - c + 2] for r, c in cells] for row, column in cells]
    np.testing.assert_allclose(bias_from_table(table, (2, 3)), np.transpose(expected, (2, 0, 1)))


def test_another_window_keeps_the_values_of_near_offsets():
    table = np.random.default_rng(0).normal(size=(7, 7, 2)).astype(np.float32)
    np.testing.assert_allclose(resized_table(table, (2, 3)), table[2:5, 1:6], atol=1e-6)
    larger = resized_table(table, (9, 6)).numpy()
    np.testing.assert_allclose(larger[7:10, 4:7], table[2:5, 2:5], atol=1e-6)
    np.testing.assert_allclose(larger[::16, ::10], table[::6, ::6], atol=1e-5)


@pytest.mark.parametrize("name", ["maxvit_nano_rw_256", "coatnet_nano_rw_224"])
def test_a_size_that_no_window_divides_is_refused(name):
    with pytest.raises(model_zoo.UserError, match="96 or 128") as refusal:
        model_zoo.get_model(name, in_size=100)
    assert refusal.value.argument == "input_size"
