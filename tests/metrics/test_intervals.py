"""Intervals and comparisons hold their stated level, on simulated scores."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from imgclsmob_tp.evaluation.comparison import compare_suites
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Share
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.scorecard import Scorecard
from tests.metrics.simulated import TARGETS, Study, true_figures

DRAWS = 1000
HEADLINES = {
    "two classes": ["error_top1", "auc", "sensitivity", "specificity", "balanced_accuracy", "macro_f1", "loss"],
    "classes": ["error_top1", "auc", "average_precision", "balanced_accuracy", "macro_f1", "loss"],
    "several labels": ["exact_match", "auc", "mean_average_precision", "micro_f1", "macro_f1", "loss"],
    "grade": ["t/kappa", "t/mae", "t/within_one", "t/error_top1"],
    "number": ["t/mae", "t/rmse", "t/r2"],
}


def coverages(kind, groups, largest=20, draws=DRAWS):
    truth, covered = true_figures(kind), dict.fromkeys(HEADLINES[kind], 0)
    for seed in range(1, draws + 1):
        figures = Study(kind, groups, seed, largest).figures()
        for name in covered:
            low, high = figures[name].interval()
            covered[name] += low <= truth[name] <= high
    return {name: count / draws for name, count in covered.items()}


# The share from 1,000 draws is uncertain by 0.006, so the slow cases take more.
@pytest.mark.parametrize(
    ("kind", "draws"),
    [("two classes", DRAWS), ("number", DRAWS), *(pytest.param(own, 4000, marks=pytest.mark.slow) for own in TARGETS)],
)
def test_intervals_cover_the_truth_with_strongly_correlated_groups(kind, draws):
    found = coverages(kind, 50, draws=draws)
    assert all(0.93 <= share <= 0.97 for share in found.values()), found


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
def test_intervals_cover_the_truth_without_groups(kind):
    found = coverages(kind, 400, largest=1)
    assert all(0.93 <= share <= 0.97 for share in found.values()), found


def right_answers(study):
    suite = study.model().suites[0]
    return Share(suite.predictions.right, study.resamples)


def test_with_20_patients_the_error_is_covered_and_equal_models_are_seldom_called_different():
    accuracy, covered, covered_as_images, different, different_as_images = (
        1 - true_figures("two classes")["error_top1"],
        0,
        0,
        0,
        0,
    )
    for seed in range(1, DRAWS + 1):
        study = Study("two classes", 20, seed)
        first, other = right_answers(study), right_answers(study)
        singly = [Share(each.holds, Resamples.of(np.arange(len(each.holds)))) for each in (first, other)]
        covered += first.interval()[0] <= accuracy <= first.interval()[1]
        covered_as_images += singly[0].interval()[0] <= accuracy <= singly[0].interval()[1]
        different += first.less(other).p_value < 0.05
        different_as_images += singly[0].less(singly[1]).p_value < 0.05
    assert 930 <= covered <= 970
    assert different <= 70
    assert covered_as_images < 700
    assert different_as_images > 300


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
def test_a_comparison_keeps_its_level_and_its_interval_covers_a_real_difference(kind):
    better, worse = true_figures(kind), true_figures(kind, 1.5)
    different = covered = found = 0
    for seed in range(1, DRAWS + 1):
        study = Study(kind, 30, seed)
        first, equal, poorer = (study.model(noise).suites[0] for noise in (1, 1, 1.5))
        name = next(name for name in better if name.endswith(first.compared_name))
        different += compare_suites(first, equal, study.resamples)["significant"]
        low, high = compare_suites(first, poorer, study.resamples)["difference_interval"]
        covered += low <= abs(better[name] - worse[name]) <= high
        found += low > 0
    assert different <= 70
    assert covered >= 930
    assert found > 100


@pytest.mark.parametrize("kind", TARGETS)
def test_a_resample_is_the_figure_without_one_group(kind):
    study = Study(kind, 25, 0, largest=6)
    logits, labels = study.outputs()
    whole = study.card_of(logits, labels)
    figures, plain = whole.resampled(study.resamples), whole.figures()
    assert {name for name, value in plain.items() if value is not None} <= set(figures)
    for block in (0, 7):
        kept = study.resamples.blocks != block
        without = study.card_of(logits[kept], labels[kept]).figures()
        for name in plain.keys() & figures.keys():
            assert figures[name].values[[0, 1 + block]] == pytest.approx([plain[name], without[name]], abs=1e-6), name


def test_the_interval_of_a_large_auc_is_as_wide_as_a_bootstraps():
    random = np.random.default_rng(0)
    labels = (random.random(3000) < 0.3).astype(int)
    scores = random.normal(1.5 * labels)
    card = Scorecard(TARGETS["two classes"], 3000)
    card.add(Outputs(np.arange(3000), np.stack([0 * scores, scores], 1), labels))
    draws = [metrics.roc_auc_score(labels[rows], scores[rows]) for rows in random.integers(0, 3000, (300, 3000))]
    found = card.result(Resamples.of(np.arange(3000)))["auc_interval"]
    assert found == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.003)


def test_no_mistake_and_no_difference_still_leave_room_for_doubt():
    groups = Resamples.of(np.repeat(np.arange(20), 10))
    perfect = Share(np.ones(200, bool), groups)
    assert perfect.interval() == pytest.approx(list(stats.binomtest(20, 20).proportion_ci(method="wilson")))
    assert perfect.less(perfect).interval == pytest.approx([-0.1611, 0.1611], abs=1e-4)
    assert Share(np.ones(9, bool), Resamples.of(np.zeros(9))).interval() == [0, 1]
