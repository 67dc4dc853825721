"""Which of the trials so far is ahead, and by how much."""

from __future__ import annotations

import math

from imgclsmob_tp.tools.auto.bounds import Bounds
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.costs import Costs
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.scores import Gap, Score
from imgclsmob_tp.tools.auto.task import Task

_LEARNING_CURVE = 0.25  # a probe's loss falls as this power of its images
_CLOSE = 0.5  # standard errors
_SOLVED = 0.002  # below this error, no trial could show a gain


class Standings:
    def __init__(self, task: Task, journal: Journal, bounds: Bounds, costs: Costs) -> None:
        self._task, self._journal, self._bounds, self._costs = task, journal, bounds, costs

    def leader(self) -> Trial:
        """The best probe that may keep the bounds. A trial takes the lead only by beating the one that has it."""
        probes = [trial for trial in self._journal.probes if not trial.misses_bounds]
        leader, *others = [trial for trial in probes if trial.export or self.may_keep_bounds(trial.candidate)]
        for trial in others:
            leader = trial if self.beats(trial, leader) else leader
        return leader

    def beats(self, challenger: Trial, leader: Trial) -> bool:
        """Of two probes."""
        gap = self.expected_gap(challenger.candidate.design, challenger.images, leader)
        return self.may_keep_bounds(challenger.candidate) and self.doubted(gap, challenger.candidate, leader) < 0

    def wins_finals(self, challenger: Trial, holder: Trial) -> bool:
        """A fine-tuning is as quick as its own probe and seldom worse, so it wins where they are too close to call."""
        gap, ours, theirs = _gap(challenger.on_finals, holder.on_finals), challenger.candidate, holder.candidate
        favour = bool(ours.tuning) - bool(theirs.tuning) if ours.design == theirs.design else 0
        return self.doubted(gap, ours, holder) < favour * _CLOSE * gap.error

    def doubted(self, gap: Gap, challenger: Candidate, holder: Trial) -> float:
        """The gap, less the lead that chance may give. Chance alone must not pick a slower model."""
        slowness = self._costs.work(challenger) / self._costs.work(holder.candidate)
        return gap.mean + gap.error * (0 if slowness < 1.2 else 1 if slowness < 3 else 2)

    def expected_gap(self, design: Candidate, images: int, leader: Trial) -> Gap:
        """From a design with that many images to the leader.

        The designs of one network err alike, so the one that has met the leader on the most images speaks for them.
        """
        theirs = leader.candidate.design
        designs = (trial.candidate.design for trial in self._journal.probes)
        alike = [each for each in designs if each.network == design.network != theirs.network]
        nearest = max([design, *alike], key=lambda each: self._meeting(each, theirs)[0])
        within, between = self._meeting(design, nearest)[1], self._meeting(nearest, theirs)[1]
        mean = within.mean + between.mean - _LEARNING_CURVE * math.log(images / leader.images)
        return Gap(mean, math.hypot(within.error, between.error))

    def gain_of_tuning(self) -> float:
        """The gap from the best model to the last probe that it has met. It is 0 while a probe is the best."""
        best, met = self._journal.best, [trial for trial in self._journal.probes if trial.on_finals]
        return min(0, _gap(best.on_finals, met[-1].on_finals).mean) if best and best.candidate.tuning and met else 0

    def by_images(self) -> list[Trial]:
        """The probes, from the fewest images to the most."""
        return sorted(self._journal.probes, key=lambda trial: trial.images)

    def largest_trials(self) -> list[Trial]:
        """One for each design."""
        return list({trial.candidate.design: trial for trial in self.by_images()}.values())

    def leading_designs(self) -> list[Candidate]:
        """The best of each network, and the leader's first."""
        leader, by_network = self.leader(), dict[str, Candidate]()
        designs = [trial.candidate.design for trial in self.largest_trials() if self.may_keep_bounds(trial.candidate)]
        designs.sort(key=lambda design: self.expected_gap(design, leader.images, leader).mean)
        for design in (leader.candidate.design, *designs):
            by_network.setdefault(design.network, design)
        return list(by_network.values())

    def is_solved(self) -> bool:
        """Also where there is nothing to compare candidates by."""
        score = self.leader().cross_validated
        return not score or (score.error is not None and score.error <= _SOLVED)

    def may_keep_bounds(self, candidate: Candidate) -> bool:
        """By its export if it has had one, and else by an estimate."""
        design, exported = (
            candidate.design,
            [each for each in self._journal.probes if each.export or each.misses_bounds],
        )
        if verdicts := [not each.misses_bounds for each in exported if each.candidate.design == design]:
            return verdicts[-1]
        is_quick = self._costs.milliseconds(design) <= self._bounds.milliseconds
        return is_quick and self._bounds.allow_size(self._task.networks[design.network].megabytes)

    def _meeting(self, design: Candidate, other: Candidate) -> tuple[int, Gap]:
        """The most images that both have had, and the gap on those."""
        ours, theirs = (
            {trial.images: trial.cross_validated for trial in self._journal.probes if trial.candidate.design == each}
            for each in (design, other)
        )
        shared = max(ours.keys() & theirs.keys())
        return shared, Gap(0, 0) if design == other else _gap(ours[shared], theirs[shared])


def _gap(ours: Score | None, theirs: Score | None) -> Gap:
    return ours.gap_to(theirs) if ours and theirs else Gap(0, 0)
