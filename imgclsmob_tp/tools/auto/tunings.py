"""Which fine-tuning or distillation `auto` tries next, and for how many epochs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from imgclsmob_tp.tools.auto.candidates import Candidate, Tuning
from imgclsmob_tp.tools.auto.costs import Costs
from imgclsmob_tp.tools.auto.journal import Journal
from imgclsmob_tp.tools.auto.proposals import sides_of, with_network
from imgclsmob_tp.tools.auto.standings import Standings
from imgclsmob_tp.tools.auto.task import Task
from model_zoo.depths import unit_count

_FEWEST_FOR_FINALS = 80
_LEAST_EPOCHS, _USUAL_EPOCHS, _MOST_EPOCHS, _WANTED_SAMPLES = 3, 5, 16, 12_000
_TEACHERS_LEAD = -0.2  # as a `Gap`


class Tunings:
    """A candidate without epochs stands for its runs of any length."""

    def __init__(self, task: Task, journal: Journal, costs: Costs, standings: Standings) -> None:
        self._task, self._journal, self._costs, self._standings = task, journal, costs, standings

    def next(self, seconds: float, failed: Collection[Candidate]) -> Candidate | None:
        """The likeliest that fits the time. One that has run is tried again only for twice its epochs."""
        if len(self._task.finals) < _FEWEST_FOR_FINALS:
            return None
        if (stopped := self._journal.stopped) and stopped not in failed:
            return stopped if seconds > self._costs.tuning(stopped.with_epochs(1)) else None
        done = {each.candidate.with_epochs(0): each.candidate.epochs for each in self._journal.tunings}
        for candidate in self._candidates():
            least = _USUAL_EPOCHS if candidate.tuning and candidate.tuning.teacher else _LEAST_EPOCHS
            epochs = self.epochs(candidate, seconds)
            if epochs >= max(least, 2 * done.get(candidate, 0)) and candidate not in failed:
                return candidate.with_epochs(epochs)
        return None

    def epochs(self, candidate: Candidate, seconds: float) -> int:
        """As many as fit the time, up to those that are enough."""
        enough = min(max(_USUAL_EPOCHS, round(_WANTED_SAMPLES / len(self._task.train))), _MOST_EPOCHS)
        for_epochs = seconds - self._costs.tuning(candidate.with_epochs(0))
        return min(enough, int(for_epochs / self._costs.epoch(candidate)))

    def is_rushed(self, candidate: Candidate, seconds: float) -> bool:
        return self.epochs(candidate, seconds) < _USUAL_EPOCHS

    def teacher_to_screen(self, seconds: float) -> Candidate | None:
        """The first network, if it breaks the bounds and a distillation from it fits the time."""
        network = next(each for each in self._task.networks.values() if each.title not in self._task.unavailable)
        design = self._standings.leader().candidate.design
        teacher = with_network(self._task, network, design)[0]
        distilling = replace(design, tuning=Tuning(1, 0, _USUAL_EPOCHS, "none", 0, teacher))
        is_affordable = len(self._task.finals) >= _FEWEST_FOR_FINALS and self._costs.tuning(distilling) < seconds
        return teacher if is_affordable and not self._standings.may_keep_bounds(teacher) else None

    def _candidates(self) -> Iterator[Candidate]:
        leader, best, tuned = self._standings.leader(), self._journal.best, self._journal.tunings
        if tuned and best is not tuned[-1]:  # after a loss, only many more epochs are worth the time
            yield tuned[-1].candidate.with_epochs(0)
            return
        design, network = leader.candidate.design, self._task.networks[leader.candidate.network]
        if not (start := self._task.weights(network)) or not start.weights.read:
            return
        blocks, stages = unit_count(start.weights.read()), leader.fit["head_stages"]
        flip = self._task.safe_flip(may_turn_over=bool(stages) and not network.is_small)
        last = Tuning(third := math.ceil(blocks / 3), blocks - third, 0, flip, stages)
        whole = Tuning(blocks, 0, 0, flip, stages)
        ways = [*(replace(whole, teacher=teacher) for teacher in self._teachers()), last, whole]
        # Only a first fine-tuning may be smaller than the probe, to fit the time.
        smaller = [side for side in reversed(sides_of(self._task, network)) if 0.65 < side / design.side < 0.9]
        for way in ways:
            yield from (replace(design, side=side, tuning=way) for side in (design.side, *([] if tuned else smaller)))

    def _teachers(self) -> list[Candidate]:
        """A design that breaks the bounds, and is clearly better than those that keep them."""
        standings = self._standings
        leader, designs = standings.leader(), (trial.candidate.design for trial in standings.largest_trials())
        gaps = {
            design: standings.expected_gap(design, leader.images, leader).mean
            for design in designs
            if not standings.may_keep_bounds(design)
        }
        return [design for design in sorted(gaps, key=gaps.__getitem__)[:1] if gaps[design] < _TEACHERS_LEAD]
