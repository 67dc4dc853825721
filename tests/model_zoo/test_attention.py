"""Attention on many tokens, a chunk of queries at a time."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from model_zoo.kernels.attention import weighted_values
from model_zoo.kernels.choice import fast_kernels
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from tests.model_zoo.test_families import has_gpu_kernel


def whole(query, key, value):
    return tf.nn.softmax(query @ tf.linalg.matrix_transpose(key)) @ value


def with_gradients(attend):
    def run(*parts):
        with fast_kernels(False):
            mixed = attend(*parts)
            return [mixed, *tf.gradients(tf.sin(mixed), list(parts))]

    return run


@pytest.mark.parametrize(
    ("count", "known", "xla"), [(601, True, False), (601, True, True), (50, False, False), (300, False, True)]
)
def test_it_agrees_with_the_whole_matrix(count, known, xla):
    parts = list(np.random.default_rng(0).normal(size=(3, 2, 2, count, 4)).astype(np.float32))
    specs = 3 * [tf.TensorSpec((None, 2, count if known else None, 4))]
    found = tf.function(with_gradients(weighted_values), specs, jit_compile=xla, autograph=False)(*parts)
    expected = tf.function(with_gradients(whole), autograph=False)(*parts)
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_its_largest_tensor_is_linear_in_the_tokens(dtype):
    def operations(count):
        run = tf.function(with_gradients(weighted_values), autograph=False)
        graph = run.get_concrete_function(*3 * [tf.TensorSpec((1, 1, count, 4), dtype)]).graph
        loops = [op for op in graph.get_operations() if "While" in op.type]
        return [op for each in (graph, *(loop._body_graph for loop in loops)) for op in each.get_operations()]

    def largest(count):
        return max(math.prod(filter(None, each.shape)) for op in operations(count) for each in op.outputs if each.shape)

    assert (largest(1024), largest(4096)) == (128 * 1024, 128 * 4096)
    if tf.test.is_built_with_cuda():
        assert {op.type for op in operations(1024) if not has_gpu_kernel(op)} == set()


def test_a_trace_counts_its_macs_and_not_its_matrix():
    info = WeightSource.untrained("vit_tiny_patch16_224").info
    small, large = (trace(replace(info, preprocessing=Preprocessing((side, side)))) for side in (384, 768))
    assert large.training_activations <= 4 * small.training_activations
    assert large.macs > 6 * small.macs
