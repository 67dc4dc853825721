"""Learn then Test keeps its promise, on simulated scores."""

import numpy as np
import pytest

from imgclsmob_tp.targets.metrics.risk_control import images_needed, safe_count

# For an answer whose doubt is uniform from 0 to 1: the chance that it is wrong, and the error of all surer answers.
MODELS = {
    "good": (lambda doubt: 0.5 * doubt**6, lambda doubt: 0.5 * doubt**6 / 7),
    "with wrong labels": (lambda doubt: 0.005 + 0.5 * doubt**6, lambda doubt: 0.005 + 0.5 * doubt**6 / 7),
    "just too poor": (lambda doubt: 0.0201 + 0 * doubt, lambda doubt: 0.0201 + 0 * doubt),
}


@pytest.mark.parametrize(
    ("model", "images", "least_share"),
    [("good", 5000, 0.94), ("good", 1000, 0.85), ("with wrong labels", 5000, 0.9), ("just too poor", 2000, 0)],
)
def test_the_promise_is_kept_and_nearly_as_many_are_accepted_as_could_be(model, images, least_share):
    (chance, error_below), random, limits = MODELS[model], np.random.default_rng(0), []
    for _ in range(1000):
        doubts = np.sort(random.random(images))
        count = safe_count(doubts, random.random(images) < chance(doubts), 0.02)
        limits.append(doubts[count - 1] if count else 0)
    limits, grid = np.array(limits), np.linspace(0, 1, 10_001)
    assert np.mean((limits == 0) | (error_below(limits) <= 0.02)) >= 0.95
    assert limits.mean() >= least_share * grid[error_below(grid) <= 0.02].max(initial=0)


def test_the_number_of_images_that_it_asks_for_is_just_enough():
    needed = images_needed(0.02)
    assert needed == 149
    assert [safe_count(np.arange(count), np.zeros(count, bool), 0.02) for count in (needed - 1, needed)] == [0, needed]


def test_equal_doubts_are_accepted_together():
    doubts, is_wrong = np.repeat([0.0, 0.5], 500), np.arange(1000) >= 900
    assert safe_count(doubts, is_wrong, 0.02) == 500
