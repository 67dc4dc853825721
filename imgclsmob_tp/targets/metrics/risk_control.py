"""The answers that are safe to accept, by Learn then Test (Angelopoulos et al., arXiv:2110.01052).

Each threshold is a hypothesis, that the error among the answers it accepts is above the limit. The thresholds are
tested from the strictest on, and the chance of wrongly rejecting any of them stays at 5%.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

RISK = 0.05  # that the promise is broken

_MOST_STARTS = 4
_MOST_IMAGES = 10**9


def images_needed(max_error: float, error: float = 0, risk: float = RISK) -> int | None:
    """How many accepted answers with that share of mistakes prove the limit. None if no number would."""
    count = math.ceil(math.log(risk) / math.log1p(-max_error))
    while count < _MOST_IMAGES:
        if _chance_of_so_few(round(error * count), count, max_error) <= risk:
            return count
        count = math.ceil(1.05 * count)
    return None


def safe_count(doubts: np.ndarray, is_wrong: np.ndarray, max_error: float) -> int:
    """How many of the answers may be accepted, from the first on. `doubts` are ascending."""
    counts = np.flatnonzero(np.diff(doubts, append=np.inf)) + 1  # equal doubts are accepted together
    p_values = _chance_of_so_few(np.cumsum(is_wrong)[counts - 1], counts, max_error)
    starts = _starts(len(doubts), max_error)
    # A start adds its part of the risk, a rejection hands all of it on, and a failure loses it (Wiens, 2003).
    added = np.bincount(np.searchsorted(counts, starts), minlength=len(counts)) * RISK / max(1, len(starts))
    best, risk = 0, 0.0
    for count, p_value, more in zip(counts.tolist(), p_values.tolist(), added.tolist(), strict=True):
        risk += more
        best, risk = (count, risk) if risk and p_value <= risk else (best, 0.0)
    return best


def _chance_of_so_few(mistakes: ArrayLike, count: ArrayLike, error: float) -> np.ndarray:
    from scipy.special import bdtr  # slow to import, and every command imports this package

    return np.asarray(bdtr(mistakes, count, error))


def _starts(images: int, max_error: float) -> np.ndarray:
    """The counts at which testing starts anew, so that one early mistake does not end it. No label has a say."""
    for number in range(_MOST_STARTS, 0, -1):
        first = images_needed(max_error, risk=RISK / number) or _MOST_IMAGES
        if first * 2 ** (number - 1) <= images:
            return (
                np.geomspace(first, max(first, images * 0.5 if number > 2 else images * 0.9), number)
                .round()
                .astype(np.int64)
            )
    return np.zeros(0, np.int64)
