"""What `auto` tries next with the time that is left.

Probes are screened on a share of the training images and cross-validated there, and those that may win get more
images. A fine-tuning cannot be cross-validated in the time, so it meets the best model on `Task.finals`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.tools.auto.bounds import Bounds
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.costs import Costs
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.leaderboard import log_trial, minutes_and_seconds
from imgclsmob_tp.tools.auto.proposals import proposals, with_network
from imgclsmob_tp.tools.auto.scores import Gap
from imgclsmob_tp.tools.auto.standings import Standings
from imgclsmob_tp.tools.auto.task import Task
from imgclsmob_tp.tools.auto.trials import OtherPace, Outcome, Trials
from imgclsmob_tp.tools.auto.tunings import Tunings

_SCREENED, _SCREENED_OF_A_CLASS, _MOST_SCREENED, _FEWEST_SCREENED = 500, 6, 3000, 128
_SCREENING_SHARE, _FIRST_TRIAL_SHARE = 0.2, 0.3  # of the budget
_RUNG = 3  # among networks that are too close to call, each round has this many times the images of the one before
_WORTH_MORE_IMAGES = 1.5  # times as many
_WORTH_MORE_EPOCHS = 1.4
_OVERRUN = 0.05  # of the budget, by which a trial may run late before it is stopped


class _Contender(NamedTuple):
    design: Candidate
    images: int  # of its largest trial
    most: int  # that it has time for
    gap: Gap  # to the leader, as it is expected with those


class Search:
    def __init__(self, task: Task, journal: Journal, bounds: Bounds, trials: Trials) -> None:
        self._task, self._journal, self._bounds, self._trials = task, journal, bounds, trials
        self.costs, self._budget, self._all = Costs(task, journal, bounds), 60 * task.config.minutes, len(task.train)
        self._standings = Standings(task, journal, bounds, self.costs)
        self._tunings = Tunings(task, journal, self.costs, self._standings)
        self._failed: set[Candidate] = set()

    def run(self) -> None:
        if not self._journal.trials:
            self._first_trial()
        if not self._journal.best:
            self._find_one_within_bounds()
        while self._step():
            pass

    def _step(self) -> bool:
        """Run the most useful trial that there is time for. False if there is none."""
        if self._standings.is_solved():
            return self._give_more_images(only_leader=True)
        screened = sum(trial.seconds for trial in self._journal.probes if trial.candidate.samples == self._share)
        if self._screen(_SCREENING_SHARE * self._budget - screened, is_early=True) or self._screen_a_teacher():
            return True
        if candidate := self._next_round():
            return self._try_probe(candidate, self._left() - self.costs.ending(candidate))
        if self._tuning_may_gain() and self._tune_first():
            return True
        return self._give_more_images() or self._screen(self._left()) or self._tune()

    def _tune_first(self) -> bool:
        has_time = bool(self._tunings.next(self._time_to_tune(), self._failed))
        return has_time and (self._give_more_images(only_leader=True) or self._tune())

    def _time_to_tune(self) -> float:
        """A fine-tuning may lose, so it must leave the time for the leader to learn from all the images."""
        leader = self._standings.leader()
        return self._left() - (self.costs.probe(leader.candidate.design) if leader.images < self._all else 0)

    def _starves_tuning(self, design: Candidate, cost: float) -> bool:
        """Once two networks have met, the first epochs of a likely fine-tuning gain more than a further design does.

        Tiles are the exception, since no training can show a network what the shrinking has lost.
        """
        networks = {trial.candidate.network for trial in self._journal.probes}
        if design.tiles or len(networks) < min(2, len(self._task.networks)) or not self._tuning_may_gain():
            return False
        tuning = self._tunings.next(seconds := self._time_to_tune(), self._failed)
        return tuning is not None and self._tunings.is_rushed(tuning, seconds - cost)

    def _tuning_may_gain(self) -> bool:
        """Where early stages help a probe, the images are unlike those that the network knows. Small networks gain on
        any images. Once a fine-tuning has lost, more of them come last."""
        if self._journal.tunings:
            return bool(self._journal.best and self._journal.best.candidate.tuning)
        return bool(self._standings.leader().fit["head_stages"] or self._bounds or self._journal.stopped)

    def _first_trial(self) -> None:
        """It ends whatever the time, so that there is a model."""
        classes = max(len(target.classes) for target in self._task.probe.model.targets)
        images = min(max(_SCREENED, _SCREENED_OF_A_CLASS * classes), _MOST_SCREENED, self._all)
        design, seconds = self._task.first_design, _FIRST_TRIAL_SHARE * self._budget
        if self._task.probe.has_one_class or self._all <= _WORTH_MORE_IMAGES * _FEWEST_SCREENED:
            self._probe(design, None, insists=True)
            return
        try:
            self._probe(self._with_images(design, images, _WORTH_MORE_IMAGES), seconds, insists=True)
        except OtherPace as pace:
            images = max(_FEWEST_SCREENED, min(images, int(seconds / 2 / pace.seconds)))
            self._probe(self._with_images(design, images), None, insists=True)

    def _find_one_within_bounds(self) -> None:
        """Go on to ever cheaper designs. If even the cheapest misses the bounds, its export tells what would do."""
        task = self._task
        networks = [each for each in task.networks.values() if each.is_small or task.has_own_network]
        designs = [design for each in networks for design in with_network(task, each, task.first_design)]
        designs.sort(key=self.costs.work, reverse=True)
        for design in designs:
            candidate, is_last = replace(design, samples=self._share), design is designs[-1]
            is_open = not (trial := self._journal.find(candidate)) or not trial.export
            if is_open and (is_last or self._standings.may_keep_bounds(design)) and self._is_available(design):
                self._probe(candidate, None, insists=is_last)
            if self._journal.best:
                return
        raise self._bounds.refusal([(each.candidate.name, each.export) for each in self._journal.trials if each.export])

    def _screen(self, seconds: float, is_early: bool = False) -> bool:
        """One more design, if that takes no longer and leaves the time to make a model of it.

        A small network is worth a large one's place only for tiles, or where that has no time for all the images.
        """
        task, leader = self._task, self._standings.leader()
        networks = [each for each in task.networks.values() if each.title not in task.unavailable]
        networks = [each for each in networks if self._bounds.allow_size(each.megabytes)]
        # A design that has time for fewer images than this cannot make up for that.
        fewest = min(self._all, max(leader.images, 2 * (self._share or self._all)))
        wants_small = task.is_small(leader.candidate) or not (is_early or leader.images == self._all)
        are_unusual = bool(self._journal.trials[0].fit["head_stages"])
        for forms in proposals(task, networks, self._standings.leading_designs(), are_unusual):
            for design in filter(self._standings.may_keep_bounds, forms):
                is_wanted = wants_small or design.tiles or not task.is_small(design)
                if self._was_tried(candidate := replace(design, samples=self._share)) or not is_wanted:
                    break
                cost, left = self.costs.probe(candidate), self._left() - self.costs.ending(design)
                if self.costs.most_images(design, left - (self.costs.start(design) if self._share else 0)) >= fewest:
                    if cost <= seconds and not (is_early and self._starves_tuning(design, cost)):
                        return self._try_probe(candidate, min(left, seconds))
                    break  # it waits for a later turn, and no cheaper form takes its place
        return False

    def _screen_a_teacher(self) -> bool:
        if not (self._bounds and (teacher := self._tunings.teacher_to_screen(self._left()))):
            return False
        candidate = replace(teacher, samples=self._share)
        return not self._was_tried(candidate) and self._try_probe(candidate, self._left())

    def _give_more_images(self, only_leader: bool = False) -> bool:
        """To the design that is expected to do best with those that it has time for, if that may beat the best."""
        if not (contenders := self._contenders(only_leader)):
            return False
        candidate = self._with_images(contenders[0].design, contenders[0].most)
        return self._try_probe(candidate, self._left() - self.costs.ending(candidate))

    def _contenders(self, only_leader: bool) -> list[_Contender]:
        """The favourite comes first."""
        standings, found = self._standings, []
        leader, to_beat = standings.leader(), standings.gain_of_tuning()
        for trial in [leader] if only_leader else standings.largest_trials():
            design = trial.candidate.design
            most = self.costs.most_images(design, self._left() - self.costs.ending(design))
            is_worth_it = most > trial.images and (most == self._all or most > _WORTH_MORE_IMAGES * trial.images)
            if is_worth_it and self._with_images(design, most) not in self._failed:
                gap = standings.expected_gap(design, most, leader)
                if gap.mean - gap.error < to_beat and standings.may_keep_bounds(design):
                    found.append(_Contender(design, trial.images, most, gap))
        return sorted(found, key=lambda each: standings.doubted(each.gap, each.design, leader))

    def _next_round(self) -> Candidate | None:
        """Where another network may be as good as the favourite, both first get a few times their images.

        The designs of one network err alike, so that a few images already tell them apart.
        """
        if not (contenders := self._contenders(only_leader=False)):
            return None
        favourite = contenders[0]
        furthest = {trial.candidate.network: trial.images for trial in self._standings.by_images()}
        del furthest[favourite.design.network]
        for rival in (each for each in contenders if each.images == furthest.get(each.design.network)):
            images = _RUNG * min(rival.images, favourite.images)
            is_worth_it = _WORTH_MORE_IMAGES * images < min(rival.most, favourite.most)
            if is_worth_it and rival.gap.mean - rival.gap.error < favourite.gap.mean:
                behind = favourite if favourite.images < images else rival
                candidate = replace(behind.design, samples=images)
                whole = replace(favourite.design, samples=favourite.most)
                spare = self._left() - self.costs.probe(whole) - self.costs.ending(whole)
                if not self._was_tried(candidate) and (behind is favourite or self.costs.probe(candidate) <= spare):
                    return candidate
        return None

    def _try_probe(self, candidate: Candidate, seconds: float) -> bool:
        """True whatever comes of it, since the search goes on."""
        try:
            if self._is_available(candidate):
                self._probe(candidate, seconds + _OVERRUN * self._budget)
        except OtherPace as pace:
            self.costs.measured[candidate.design] = pace.seconds
            self._failed.add(candidate)
        except (UserError, RunError) as error:
            self._pass_over(candidate, error)
        return True

    def _probe(self, candidate: Candidate, most_seconds: float | None, insists: bool = False) -> None:
        self._announce(candidate)
        best = self._journal.best
        leader = self._standings.leader() if best else None
        outcome = self._trials.probe(candidate, most_seconds)
        self._journal.add(trial := outcome.trial)
        wins = not leader or self._standings.beats(trial, leader)
        # An export takes long, so under bounds a design that is only screened waits for its larger trial.
        wins &= not (self._bounds and leader and leader.images == trial.images < self._all)
        if wins and best and best.candidate.tuning:
            trial.on_finals = self._trials.on_finals(outcome.model)[0]
            wins = self._wins_finals(trial)
        self._conclude(outcome, wins, insists)

    def _tune(self) -> bool:
        if not (candidate := self._tunings.next(self._left(), self._failed)):
            return False
        shape, costs = candidate.with_epochs(0), self.costs
        after = costs.finals(candidate) + costs.ending(candidate) - _OVERRUN * self._budget
        is_timed = shape in costs.measured or candidate == self._journal.stopped

        def suits(seconds_each: float) -> bool:
            """A run's rate falls to 0 over its epochs, so it is begun again if they are too many or far too few."""
            costs.measured[shape] = seconds_each
            is_late = candidate.epochs * costs.epoch(shape) > self._left() - after
            return is_timed or not (
                is_late or self._tunings.epochs(shape, self._left()) > _WORTH_MORE_EPOCHS * candidate.epochs
            )

        self._announce(candidate)
        self._journal.stopped = candidate
        self._journal.save()
        try:
            outcome = self._trials.tuning(candidate, lambda: self._left() - after, suits)
        except OtherPace:
            log.info("%7sAt this machine's pace, another number of epochs suits the time.", "")
            outcome = None
        except (UserError, RunError) as error:
            self._pass_over(shape, error)
            outcome = None
        else:
            if outcome is None:
                log.info("%7sThe time is up within this training. More --minutes continue it.", "")
                self._failed.add(candidate)
                return False
        self._journal.stopped = None
        if outcome:
            self._journal.add(outcome.trial)
            if not self._conclude(outcome, self._wins_finals(outcome.trial)):
                self._trials.record_finals()
        return True

    def _wins_finals(self, challenger: Trial) -> bool:
        best = self._journal.best
        assert best is not None
        best.on_finals = best.on_finals or self._trials.on_finals(self._trials.best_model())[0]
        return self._standings.wins_finals(challenger, best)

    def _conclude(self, outcome: Outcome, wins: bool, insists: bool = False) -> bool:
        is_best = wins and self._trials.adopt(outcome, insists)
        self._journal.save()
        log_trial(outcome.trial, self._journal)
        return is_best

    @property
    def _share(self) -> int | None:
        """How many images each design is screened on. None is all."""
        return self._journal.trials[0].candidate.samples

    def _with_images(self, design: Candidate, images: int, slack: float = 1) -> Candidate:
        return replace(design, samples=None if slack * images >= self._all else images)

    def _left(self) -> float:
        return self._budget - self._journal.seconds

    def _was_tried(self, candidate: Candidate) -> bool:
        return candidate in self._failed or bool(self._journal.find(candidate))

    def _is_available(self, candidate: Candidate) -> bool:
        if not (is_there := bool(self._task.weights(self._task.networks[candidate.network]))):
            self._failed.add(candidate)
        return is_there

    def _announce(self, candidate: Candidate) -> None:
        images = f"{candidate.samples:,} of the {self._all:,}" if candidate.samples else f"{self._all:,}"
        log.info("%s  Trying %s, on %s images.", minutes_and_seconds(self._journal.seconds), candidate.name, images)

    def _pass_over(self, candidate: Candidate, error: Exception) -> None:
        log.warning("%s is passed over. %s", candidate.design.name, error)
        self._failed.add(candidate)
