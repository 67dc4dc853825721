import numpy as np
import pytest
import tensorflow as tf

from imgclsmob_tp import RunError
from imgclsmob_tp.metrics.top_k import ErrorCounts


def counted(logits, labels):
    counts = ErrorCounts()
    counts.add(np.asarray(logits, np.float32), np.asarray(labels))
    return counts


def test_equal_logits_score_chance():
    counts = counted(np.zeros((10, 10)), range(10))
    assert counts.errors == {1: 0.9, 5: 0.5}


def test_errors_agree_with_top_k_indices():
    random = np.random.default_rng(0)
    logits, labels = random.integers(0, 4, (500, 12)), random.integers(0, 12, 500)
    hits = tf.math.top_k(logits, 5).indices.numpy() == labels[:, None]
    counts = counted(logits, labels)
    assert counts.wrong == {1: (~hits[:, 0]).sum(), 5: (~hits.any(axis=1)).sum()}


def test_nan_logits_are_wrong_and_skipped_images_unscored():
    counts = counted([[np.nan, np.nan], [1, 0], [0, 0]], [0, 0, -1])
    assert (counts.samples, counts.skipped, counts.errors) == (2, 1, {1: 0.5, 5: 0.5})


def test_a_partial_score_is_refused():
    with pytest.raises(RunError, match="1 of the 2 images"):
        counted([[1, 0]], [0]).check(range(2))
