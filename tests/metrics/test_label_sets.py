"""The figures for several labels, against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import scipy.special
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from imgclsmob_tp.targets.metrics.base import UNKNOWN, Outputs
from imgclsmob_tp.targets.targets import Targets


def new_suite(classes, samples, multi_label=True):
    return Targets.of_classes(tuple(map(str, range(classes))), multi_label).first.new_suite(samples)


def add(suite, rows, logits, labels):
    suite.add(Outputs(rows, logits[rows], labels[rows]))


@given(size=st.integers(0, 60), classes=st.integers(2, 7), seed=st.integers(0, 999), hosts=st.integers(1, 3))
def test_the_figures_are_scikit_learns_on_any_number_of_hosts(size, classes, seed, hosts):
    random = np.random.default_rng(seed)
    labels = np.vstack([np.ones(classes), np.zeros(classes), random.random((size, classes)) < 0.3]).astype(np.uint8)
    logits = np.round(random.normal(0, 2, labels.shape) + 2.0 * labels - 1).astype(np.float32)
    whole, *parts = (new_suite(classes, len(labels)) for _ in range(1 + hosts))
    add(whole, np.arange(len(labels)), logits, labels)
    for part, rows in zip(parts, np.array_split(random.permutation(len(labels)), hosts), strict=True):
        add(part, rows, logits, labels)
    for part in parts[1:]:
        for merged, metric in zip(parts[0].metrics, part.metrics, strict=True):
            merged.merge(metric.state())
    assert parts[0].figures() == whole.figures()

    scores = scipy.special.expit(logits.astype(float))
    assert whole.figures() == pytest.approx(
        {
            "mean_average_precision": sklearn.metrics.average_precision_score(labels, scores),
            "auc": sklearn.metrics.roc_auc_score(labels, scores),
            "loss": sklearn.metrics.log_loss(labels.ravel(), scores.ravel()),
            "macro_f1": sklearn.metrics.f1_score(labels, scores > 0.5, average="macro"),
            "micro_f1": sklearn.metrics.f1_score(labels, scores > 0.5, average="micro"),
            "exact_match": sklearn.metrics.accuracy_score(labels, scores > 0.5),
        },
        abs=1e-6,
    )


def test_an_output_that_is_not_finite_is_wrong_in_every_class():
    suite = new_suite(2, 1)
    add(suite, np.arange(1), np.array([[np.nan, -5]], np.float32), np.array([[1, 0]], np.uint8))
    assert (suite.predictions["wrong"][0], suite.figures()["loss"], suite.figures()["micro_f1"]) == (2, None, 0)


@pytest.mark.parametrize("multi_label", [False, True])
def test_memory_is_bounded_at_40000_classes(multi_label):
    logits = np.random.default_rng(0).normal(size=(8, 40_000)).astype(np.float32)
    labels = (logits > 3).astype(np.uint8) if multi_label else np.arange(8)
    tracemalloc.start()
    suite = new_suite(40_000, 600, multi_label=multi_label)
    for start in range(0, 600, 8):
        suite.add(Outputs(np.arange(start, start + 8), logits, labels))
    figures, (_, peak) = suite.figures(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6  # all the scores would take 216 MB
    assert figures["auc"] is None
    assert figures["loss"] > 0


def test_unknown_labels_are_left_out_of_the_figures():
    random = np.random.default_rng(0)
    labels = random.choice(np.array([0, 1, UNKNOWN], np.uint8), (200, 3))
    logits, suite = (random.normal(size=labels.shape) + (labels == 1)).astype(np.float32), new_suite(3, 200)
    add(suite, np.arange(200), logits, labels)
    known = [(own[own != UNKNOWN], scores[own != UNKNOWN]) for own, scores in zip(labels.T, logits.T, strict=True)]
    assert suite.figures()["auc"] == pytest.approx(np.mean([sklearn.metrics.roc_auc_score(*each) for each in known]))
    f1 = np.mean([sklearn.metrics.f1_score(own, scores > 0) for own, scores in known])
    assert suite.figures()["macro_f1"] == pytest.approx(f1)
