"""The CPU time that the intervals add to `eval` on 50,000 images, beside that of the figures themselves.

python benchmarks/intervals.py

The scores are simulated, since the intervals do not depend on the network. 400 classes are the most for which `eval`
keeps the curves of so many images, which makes them the slowest case.
"""

import time

import numpy as np
from tabulate import tabulate

from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets

IMAGES, GROUPS, BATCH_SIZE = 50_000, 5_000, 500


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


CASES = {
    **{f"{count:,} classes": Targets.of_classes(numbered(count), False) for count in (2, 100, 400, 1000)},
    "80 independent labels": Targets.of_classes(numbered(80), True),
    "a grade and a number": Targets((GradeTarget(numbered(5), "grade"), NumberTarget((), "number"))),
}


def seconds(targets: Targets) -> list[float]:
    """For the figures, and then for the intervals without and with groups."""
    random, card, start = np.random.default_rng(0), Scorecard(targets, IMAGES), time.process_time()
    for indices in np.arange(IMAGES).reshape(-1, BATCH_SIZE):
        logits = random.normal(0, 2, (BATCH_SIZE, targets.columns[-1].stop)).astype(np.float32)
        card.add(Outputs(indices, logits, targets.predicted_labels(logits + random.normal(0, 1, logits.shape))))
    card.result()
    found = [time.process_time() - start]
    for groups in (np.arange(IMAGES), random.integers(0, GROUPS, IMAGES)):
        start = time.process_time()
        for figure in card.resampled(Resamples.of(groups)).values():
            figure.interval()
        found.append(time.process_time() - start)
    return found


if __name__ == "__main__":
    rows = [(name, *seconds(targets)) for name, targets in CASES.items()]
    print(tabulate(rows, ("CPU seconds", "figures", "intervals", f"in {GROUPS:,} groups"), floatfmt=".2f"))
