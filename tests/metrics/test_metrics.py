"""The figures, against scikit-learn, SciPy and TensorFlow."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.calibration
import sklearn.metrics
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from imgclsmob_tp import RunError
from imgclsmob_tp.data.loading.batches import Batch
from imgclsmob_tp.evaluation.scoring import Tally
from imgclsmob_tp.targets.metrics import statistics
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Share
from imgclsmob_tp.targets.metrics.ranking import label_ranks, top_classes
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets


def new_card(classes, samples):
    return Scorecard(Targets.of_classes(tuple(map(str, range(classes))), multi_label=False), samples)


def scored(logits, labels):
    (suite,) = new_card(np.shape(logits)[1], len(labels)).suites
    suite.add(Outputs(np.arange(len(labels)), np.asarray(logits, np.float32), np.asarray(labels)))
    return suite


def errors(suite):
    return {k: suite.figures()[f"error_top{k}"] for k in (1, 5)}


def test_equal_logits_score_chance():
    suite = scored(np.zeros((10, 10)), range(10))
    assert errors(suite) == {1: 0.9, 5: 0.5}
    assert suite.figures()["auc"] == 0.5


def test_ranks_agree_with_top_k_indices():
    random = np.random.default_rng(0)
    logits, labels = random.integers(0, 4, (500, 12)), random.integers(0, 12, 500)
    top = tf.math.top_k(logits, 5).indices.numpy()
    hits, predictions = top == labels[:, None], scored(logits, labels).predictions
    assert (predictions.wrong(1), predictions.wrong(5)) == ((~hits[:, 0]).sum(), (~hits.any(axis=1)).sum())
    assert [top_classes(row, 5).tolist() for row in logits] == top.tolist()
    assert (label_ranks(logits, top[:, 3]) == 3).all()


def test_nan_logits_are_wrong_and_skipped_images_unscored():
    suite = new_card(2, 3)
    tally = Tally(suite)
    tally.add(Batch({"labels": np.array([0, 0])}, np.arange(2), skipped=1), np.array([[np.nan, np.nan], [1, 0]]))
    assert (tally.samples, tally.skipped, errors(suite)) == (2, 1, {1: 0.5, 5: 0.5})
    assert suite.figures()["loss"] is None


def test_a_partial_score_is_refused():
    tally = Tally(None)
    tally.add(Batch({}, np.arange(1)))
    with pytest.raises(RunError, match=r"\b1\b.*\b2\b"):
        tally.check(range(2))


def drawn(size, classes, seed):
    """Logits with ties, and labels that cover every class."""
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), random.integers(0, classes, size)])
    logits = random.normal(0, 2, (len(labels), classes)) + 2 * np.eye(classes)[labels]
    return logits[random.integers(0, len(labels), len(labels))].astype(np.float32), labels


@given(size=st.integers(0, 200), classes=st.integers(2, 8), seed=st.integers(0, 99))
def test_the_figures_are_scikit_learns(size, classes, seed):
    logits, labels = drawn(size, classes, seed)
    probabilities, predicted = scipy.special.softmax(logits.astype(np.float64), 1), logits.argmax(1)
    scores = probabilities[:, 1] if classes == 2 else probabilities
    expected = {
        "error_top1": 1 - sklearn.metrics.accuracy_score(labels, predicted),
        "loss": sklearn.metrics.log_loss(labels, probabilities),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": sklearn.metrics.f1_score(labels, predicted, average="macro"),
        "auc": sklearn.metrics.roc_auc_score(labels, scores, multi_class="ovr"),
        "average_precision": sklearn.metrics.average_precision_score(labels, scores),
    }
    if classes == 2:
        expected["sensitivity"] = sklearn.metrics.recall_score(labels, predicted)
        expected["specificity"] = sklearn.metrics.recall_score(labels, predicted, pos_label=0)
    suite = scored(logits, labels)
    assert {name: suite.figures()[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    np.testing.assert_array_equal(
        statistics.confusion_matrix(suite.predictions, np.arange(classes)),
        sklearn.metrics.confusion_matrix(labels, predicted),
    )


@given(size=st.integers(0, 60), hosts=st.integers(1, 4), seed=st.integers(0, 99))
def test_any_order_and_sharing_gives_the_very_same_figures(size, hosts, seed):
    logits, labels = drawn(size, 3, seed)
    suites = [new_card(3, len(labels)) for _ in range(hosts)]
    for number, rows in enumerate(np.array_split(np.random.default_rng(seed).permutation(len(labels)), 7)):
        suites[number % hosts].add(Outputs(rows, logits[rows], labels[rows]))
    for other in suites[1:]:
        for metric, part in zip(suites[0].metrics, other.metrics, strict=True):
            metric.merge(part.state())
    assert suites[0].figures() == scored(logits, labels).figures()


def test_a_class_without_images_is_in_no_mean():
    figures = scored([[2, 0, 1], [0, 2, 1], [0, 1, 2]], [0, 1, 1]).figures()
    assert (figures["balanced_accuracy"], figures["auc"], figures["average_precision"]) == (0.75, 1, 1)


@given(total=st.integers(1, 60_000), share=st.floats(0, 1))
def test_the_interval_is_wilsons(total, share):
    count = round(share * total)
    expected = scipy.stats.binomtest(count, total).proportion_ci(method="wilson")
    assert statistics.wilson_interval(count, total) == pytest.approx(list(expected), abs=1e-12)


@given(size=st.integers(1, 200), classes=st.integers(2, 30), seed=st.integers(0, 99))
def test_class_figures_and_calibration(size, classes, seed):
    random = np.random.default_rng(seed)
    labels, names = random.integers(0, classes, size), list(range(classes))
    logits = (random.normal(0, 2, (size, classes)) + 2 * np.eye(classes)[labels]).astype(np.float32)
    predictions, predicted = scored(logits, labels).predictions, logits.argmax(1)

    rows = predictions.class_counts().rows(names)
    expected = sklearn.metrics.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [row[key] for row in rows] == pytest.approx(values)
    macro = sklearn.metrics.precision_recall_fscore_support(labels, predicted, zero_division=0, average="macro")
    assert list(predictions.class_counts().macro_averages().values()) == pytest.approx(macro[:3])

    confusion = sklearn.metrics.confusion_matrix(labels, predicted, labels=names) * (1 - np.eye(classes, dtype=int))
    pairs = statistics.most_confused(predictions, names)
    assert [pair["count"] for pair in pairs] == sorted(confusion[confusion > 0], reverse=True)[:20]
    assert all(confusion[pair["label"], pair["predicted"]] == pair["count"] for pair in pairs)

    confidences = scipy.special.softmax(logits, 1).max(1)
    accuracy, confidence = sklearn.calibration.calibration_curve(
        predicted == labels, confidences, n_bins=15, pos_label=True
    )
    sizes = np.histogram(confidences, 15, (0, 1))[0]
    error = np.average(np.abs(accuracy - confidence), weights=sizes[sizes > 0])
    assert statistics.calibration_error(statistics.reliability(predictions)) == pytest.approx(error, abs=1e-6)


@given(first=st.integers(0, 3000), second=st.integers(0, 3000))
def test_the_paired_test_is_an_exact_sign_test(first, second):
    right = np.array([(1, 0)] * first + [(0, 1)] * second + [(1, 1), (0, 0)])
    ours, theirs = (Share(each, Resamples.of(np.arange(len(right)))) for each in right.T.astype(bool))
    found = ours.less(theirs)
    expected = scipy.stats.binomtest(first, first + second).pvalue if first + second else 1
    assert found.p_value == pytest.approx(expected, rel=1e-6, abs=1e-300)
    assert found.value == (first - second) / len(right)
