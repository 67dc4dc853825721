"""The logistic regression, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from imgclsmob_tp.targets.numpy_ops import sigmoid, softmax
from imgclsmob_tp.tools.audit.label_errors import find_label_errors
from imgclsmob_tp.training import regression as linear_head
from imgclsmob_tp.training.regression import LabelledFeatures, Regression, Standardiser, choose_penalty

ROWS = np.arange(600)
FOLDS = Folds(ROWS % 5, ROWS)


def one_label(vectors, labels):
    return LabelledFeatures(vectors, labels.__getitem__, ClassTarget(tuple("0123")))


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("penalty", [0.3, 30])
def test_the_head_is_scikit_learns(penalty, in_memory, clusters, monkeypatch):
    vectors, labels = clusters
    if not in_memory:
        monkeypatch.setattr(linear_head, "_MEMORY_SHARE", 0)
        monkeypatch.setattr(linear_head, "_CHUNK_VALUES", 2000)
    standard = (vectors - vectors.mean(0)) / vectors.std(0)
    expected = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=5000).fit(standard.astype(float), labels)
    head = Regression(one_label(vectors, labels), ROWS, Standardiser(vectors, ROWS)).fit(penalty)
    np.testing.assert_allclose(softmax(head.logits(vectors)), expected.predict_proba(standard), atol=0.01)


def test_several_labels_are_one_regression_each(clusters):
    vectors, labels = clusters
    truth = np.stack([labels < 2, labels % 2 == 1], 1)
    data = LabelledFeatures(vectors, truth.__getitem__, MultiLabelTarget(("a", "b")))
    scores = sigmoid(Regression(data, ROWS, Standardiser(vectors, ROWS)).fit(3).logits(vectors))
    standard = (vectors - vectors.mean(0)) / vectors.std(0)
    for column in (0, 1):
        expected = LogisticRegression(C=1 / 3, tol=1e-8, max_iter=5000).fit(standard.astype(float), truth[:, column])
        np.testing.assert_allclose(scores[:, column], expected.predict_proba(standard)[:, 1], atol=0.01)


def test_noisy_labels_get_a_stronger_penalty_and_groups_are_no_evidence(clusters):
    vectors, labels = clusters
    random, standardise = np.random.default_rng(0), Standardiser(vectors, ROWS)
    clean, _ = choose_penalty(one_label(vectors, labels), ROWS, FOLDS, standardise)
    noise, _ = choose_penalty(one_label(vectors, random.integers(0, 4, 600)), ROWS, FOLDS, standardise)
    assert noise > 100 * clean
    # Ten near copies of each of 60 samples, with random labels: only folds that split the copies can predict those.
    copies = (random.normal(size=(60, 80))[ROWS // 10] + random.normal(0, 0.1, (600, 80))).astype(np.float32)
    data, standardise = one_label(copies, random.integers(0, 4, 60)[ROWS // 10]), Standardiser(copies, ROWS)
    assert (
        choose_penalty(data, ROWS, Folds(ROWS // 10 % 5, ROWS), standardise)[0]
        > 100 * choose_penalty(data, ROWS, FOLDS, standardise)[0]
    )


@pytest.mark.parametrize("count", [0, 30, 120])
def test_planted_wrong_labels_come_first_and_are_counted(count, clusters):
    vectors, labels = clusters
    random, given = np.random.default_rng(count), labels.copy()
    planted = random.choice(600, count, replace=False)
    given[planted] = (labels[planted] + random.integers(1, 4, count)) % 4
    (doubts,) = find_label_errors([one_label(vectors, given)], ROWS, FOLDS, {0: vectors.shape[1]})
    found = [index for index in doubts.suspects[:count] if index in planted]
    assert len(found) >= 0.8 * count
    assert sum(doubts.suggestions[index] == (str(labels[index]),) for index in found) >= 0.9 * len(found)
    assert doubts.estimate == pytest.approx(count, rel=0.2, abs=8)


def test_the_penalty_for_many_classes_is_chosen_on_a_sample_of_them(monkeypatch):
    random, labels = np.random.default_rng(0), np.arange(600) % 30
    vectors = (0.5 * random.normal(size=(30, 40))[labels] + random.normal(size=(600, 40))).astype(np.float32)
    data = LabelledFeatures(vectors, labels.__getitem__, ClassTarget(tuple(map(str, range(30)))))
    _, losses = choose_penalty(data, ROWS, FOLDS, Standardiser(vectors, ROWS))
    monkeypatch.setattr(linear_head, "_MOST_CLASSES_FOR_CHOOSING", 10)
    chosen, fewer_losses = choose_penalty(data, ROWS, FOLDS, Standardiser(vectors, ROWS))
    assert fewer_losses[chosen] < losses[chosen] < 1.1 * min(losses.values())


def test_many_classes_reach_the_same_head_in_fewer_passes_through_stronger_penalties(monkeypatch):
    random, labels, rows = np.random.default_rng(0), np.arange(3000) % 200, np.arange(2400)
    hidden = random.standard_normal((200, 20))[labels] + 0.7 * random.standard_normal((3000, 20))
    vectors = np.float32(np.maximum(0, hidden @ random.standard_normal((20, 400))))
    data = LabelledFeatures(vectors, labels.__getitem__, ClassTarget(tuple(map(str, range(200)))))

    def fit():
        passes = []
        head = Regression(data, rows, Standardiser(vectors, rows)).fit(0.01, after_pass=lambda: passes.append(1))
        return softmax(head.logits(vectors[2400:])), len(passes)

    answers, passes = fit()
    monkeypatch.setattr(linear_head, "_PENALTIES_ON_THE_WAY", ())
    direct_answers, direct_passes = fit()
    assert np.abs(answers - direct_answers).sum(axis=1).mean() < 0.01 and passes < direct_passes
