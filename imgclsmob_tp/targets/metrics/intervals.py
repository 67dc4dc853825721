"""95% intervals of a figure, and of the difference between two models' figures on the same images."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.statistics import Z_95, sign_test, wilson_interval

Interval = list[float] | None  # None where the images cannot give one

_SIGN_FLIPS = 9_999
_BISECTIONS = 50
_LONGEST_REACH = 30  # on a logarithm's scale, beyond which an interval says nothing anyway
_NO_SPREAD = 1e-9  # as a share of the figure, what rounding leaves of a spread of 0


class Difference(NamedTuple):
    """The first model's figure less the other's."""

    value: float
    interval: Interval
    p_value: float


@dataclass(frozen=True)
class Resampled:
    """A figure on all the images, followed by its value in each resample."""

    values: np.ndarray
    over: Resamples  # the images that limit how well it is known, such as the positive ones of a rare class
    least: float = 0  # its bounds, of which one may be infinite
    most: float = 1
    bias: float = 0  # by how much chance alone may have raised it

    @property
    def value(self) -> float:
        return float(self.values[0])

    def interval(self) -> Interval:
        """Symmetric on the logit's or the logarithm's scale, so that it leans away from the figure's bounds."""
        value, span, error = self.value, self.most - self.least, math.sqrt(_variance(self.values, self.over))
        if not math.isfinite(value):
            return None
        if not math.isfinite(error):
            return [self.least, self.most] if math.isfinite(span) else None
        if not math.isfinite(span):
            bound, away = (self.least, 1) if math.isfinite(self.least) else (self.most, -1)
            if value == bound:
                return sorted([bound, bound + away * _unseen_share(self.over)])
            return sorted(bound + (value - bound) * each for each in self._factors(error / abs(value - bound)))
        share = min(max((value - self.least) / span, 0), 1)
        if error and 0 < share < 1:
            odds = (share / (1 - share) * each for each in self._factors(error / span / (share * (1 - share))))
            low, high = (each / (1 + each) for each in odds)
        else:  # as for a perfect score: then only the number of groups limits it
            low, high = wilson_interval(share * self.over.group_count, self.over.group_count)
        return [max(self.least, self.least + span * low - self.bias), self.least + span * high]

    def _factors(self, relative_error: float) -> tuple[float, float]:
        reach = min(_quantile(self.values, self.over) * relative_error, _LONGEST_REACH)
        return math.exp(-reach), math.exp(reach)

    def less(self, other: Resampled) -> Difference:
        """Both figures are from the same resamples."""
        gaps = self.values - other.values
        value, error = float(gaps[0]), math.sqrt(_variance(gaps, self.over))
        if not math.isfinite(error):
            return Difference(value, None, 1.0)
        if not error:  # the answers do not differ here, but they may on other images
            reach = _unseen_share(self.over) * (1 if math.isfinite(self.most) else self.value - self.least or 1)
            return Difference(value, [value - reach, value + reach], float(abs(value) <= reach))
        reach, p_value = _quantile(gaps, self.over) * error, _t_test(value / error, _degrees(gaps, self.over))
        return Difference(value, [value - reach, value + reach], float(p_value))


@dataclass(frozen=True)
class Share:
    """The share of some images for which something holds. Without groups, it needs no resampling."""

    holds: np.ndarray
    over: Resamples

    @cached_property
    def values(self) -> np.ndarray:
        return self.over.means(self.holds)

    @property
    def value(self) -> float:
        return float(self.values[0])

    def interval(self) -> Interval:
        """Wilson's. With groups, for as many independent images as they are worth (Korn and Graubard, 1998)."""
        size, share = len(self.holds), self.value
        if not self.over.are_grouped:
            return wilson_interval(int(self.holds.sum()), size) if size else None
        if self.over.filled_blocks < 2:
            return [0.0, 1.0]
        worth, quantile = _effective_sample_size(self.values, share * (1 - share), self.over)
        return wilson_interval(share * worth, worth, quantile)

    def less(self, other: Share) -> Difference:
        """Tango's score interval (1998), and McNemar's exact test. With groups, whole groups change sides in it."""
        gaps = self.holds.astype(np.float64) - other.holds
        wins, losses, size = int((gaps > 0).sum()), int((gaps < 0).sum()), len(gaps)
        value = (wins - losses) / size if size else math.nan
        if self.over.filled_blocks < 2:
            return Difference(value, [-1.0, 1.0], 1.0)
        if not self.over.are_grouped:
            return Difference(value, _tango_interval(wins, losses, size, Z_95), sign_test(wins, losses))
        worth, quantile = _effective_sample_size(self.over.means(gaps), float(gaps.var()), self.over)
        interval = _tango_interval(wins * worth / size, losses * worth / size, worth, quantile)
        return Difference(value, interval, _sign_flip_test(self.over.by_block(gaps)))


Figure = Resampled | Share


def _t_test(statistic: float, degrees: float) -> float:
    from scipy.special import stdtr  # slow to import, and every data worker imports this package

    return float(2 * stdtr(degrees, -abs(statistic)))


def _variance(values: np.ndarray, over: Resamples) -> float:
    blocks = over.filled_blocks
    variance = float(((values[1:] - values[0]) ** 2).sum()) * (blocks - 1) / blocks if blocks > 1 else math.nan
    return 0.0 if variance <= (_NO_SPREAD * values[0]) ** 2 else variance


def _degrees(values: np.ndarray, over: Resamples) -> float:
    """Satterthwaite's degrees of freedom: fewer where a few blocks make most of the variance."""
    squares, blocks = (values[1:] - values[0]) ** 2, over.filled_blocks
    spread = float((squares**2).sum() - squares.sum() ** 2 / blocks)
    return min(blocks - 1, 2 * float(squares.sum()) ** 2 / spread) if spread > 0 else blocks - 1


def _quantile(values: np.ndarray, over: Resamples) -> float:
    """Student's, for a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(_degrees(values, over), 0.975))


def _unseen_share(over: Resamples) -> float:
    """The largest share of groups that a sample of this size may well have none of."""
    return wilson_interval(0, over.group_count)[1]


def _effective_sample_size(values: np.ndarray, variance_of_one: float, over: Resamples) -> tuple[float, float]:
    """How many independent images would give a mean so steady, and the quantile that goes with that estimate."""
    if not variance_of_one:  # then nothing shows that a group is worth more than one image
        return len(over.groups) ** 2 / float((np.bincount(over.groups) ** 2).sum()), Z_95
    variance = _variance(values, over)
    return min(len(over.groups), variance_of_one / variance if variance else math.inf), _quantile(values, over)


def _tango_interval(wins: float, losses: float, size: float, quantile: float) -> list[float]:
    """The differences that a score test would not reject. It holds with few or no images on which the models differ."""

    def lowest(wins: float, losses: float) -> float:
        rejected, kept = -1.0, (wins - losses) / size
        for _ in range(_BISECTIONS):
            gap = (rejected + kept) / 2
            linear = (2 * size - wins + losses) * gap - wins - losses
            lost = (math.sqrt(max(0, linear**2 + 8 * size * losses * gap * (1 - gap))) - linear) / (4 * size)
            deviation = math.sqrt(max(0, size * (2 * lost + gap * (1 - gap))))
            rejected, kept = (gap, kept) if wins - losses - size * gap > quantile * deviation else (rejected, gap)
        return kept

    return [lowest(wins, losses), -lowest(losses, wins)]


def _sign_flip_test(gaps: np.ndarray) -> float:
    """How often the sum is as far from 0 if each block's gap is as likely to have the other sign."""
    gaps = gaps[gaps != 0]
    sums = (2.0 * np.random.default_rng(0).integers(0, 2, (_SIGN_FLIPS, len(gaps)), np.int8) - 1) @ gaps
    return (1 + int((np.abs(sums) >= abs(gaps.sum())).sum())) / (1 + _SIGN_FLIPS)
