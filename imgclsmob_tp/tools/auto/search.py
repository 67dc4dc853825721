"""What `auto` tries next with the time that is left, and which trial wins.

Probes are screened on a share of the training images and cross-validated there, and those that may win get more
images. A fine-tuning cannot be cross-validated in the time, so it meets the best model on `Task.finals`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.tools.auto.bounds import Bounds
from imgclsmob_tp.tools.auto.candidates import Candidate, Network, Tuning
from imgclsmob_tp.tools.auto.costs import Costs
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.leaderboard import log_trial, minutes_and_seconds
from imgclsmob_tp.tools.auto.proposals import proposals, sides_of, with_network
from imgclsmob_tp.tools.auto.scores import Gap, Score
from imgclsmob_tp.tools.auto.task import Task
from imgclsmob_tp.tools.auto.trials import OtherPace, Outcome, Trials
from model_zoo.depths import unit_count

_SCREENED, _SCREENED_OF_A_CLASS, _MOST_SCREENED, _FEWEST_SCREENED = 500, 6, 3000, 128
_SCREENING_SHARE, _FIRST_TRIAL_SHARE = 0.25, 0.3  # of the budget
_RUNG = 4  # among several contenders, each round has this many times the images of the one before
_LEARNING_CURVE = 0.25  # a probe's loss falls as this power of its images
_WORTH_MORE_IMAGES = 1.3  # times as many
_SOLVED = 0.002  # below this error, no trial could show a gain
_FEWEST_FOR_FINALS = 80
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_SAMPLES = 3, 16, 9000
_LEAST_DISTILLING_EPOCHS = 5
_TEACHERS_LEAD = -0.2  # as a `Gap`
_OVERRUN = 0.05  # of the budget, by which a trial may run late before it is stopped


class Search:
    def __init__(self, task: Task, journal: Journal, bounds: Bounds, trials: Trials) -> None:
        self._task, self._journal, self._bounds, self._trials = task, journal, bounds, trials
        self.costs, self._budget = Costs(task, journal, bounds), 60 * task.config.minutes
        self._all = len(task.train)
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
        if self._is_solved():
            return self._give_more_images(self._left(), only_leader=True)
        screened = sum(trial.seconds for trial in self._journal.trials if trial.candidate.samples == self._share)
        if self._screen(_SCREENING_SHARE * self._budget - screened):
            return True
        if self._bounds and self._screen_a_teacher():
            return True
        if self._tuning_may_gain():
            tuning = self._next_tuning()
            spare = self._left() - (self._tuning_seconds(tuning.with_epochs(_LEAST_EPOCHS + 1)) if tuning else 0)
            if self._give_more_images(spare, only_leader=True) or self._tune():
                return True
        return self._give_more_images(self._left()) or self._screen(self._left()) or self._tune()

    # Probes

    def _first_trial(self) -> None:
        """It ends whatever the time, so that there is a model."""
        classes = max(len(target.classes) for target in self._task.probe.model.targets)
        images = min(max(_SCREENED, _SCREENED_OF_A_CLASS * classes), _MOST_SCREENED, self._all)
        design, seconds = self._task.first_design, _FIRST_TRIAL_SHARE * self._budget
        if self._task.probe.has_one_class:  # good parts alone cannot rank candidates
            self._probe(design, None, True)
            return
        try:
            self._probe(self._with_images(design, images, 1.5), seconds if self._all > _FEWEST_SCREENED else None, True)
        except OtherPace as pace:
            images = max(_FEWEST_SCREENED, min(images, int(seconds / 2 / pace.seconds)))
            self._probe(self._with_images(design, images, 1.5), None, True)

    def _find_one_within_bounds(self) -> None:
        """Go on to ever cheaper designs. If even the cheapest misses the bounds, its export tells what would do."""
        networks = [each for each in self._task.networks.values() if each.is_small or self._task.has_own_network]
        designs = [design for each in networks for design in with_network(self._task, each, self._task.first_design)]
        designs.sort(key=self.costs.work, reverse=True)
        smallest = min(designs, key=lambda each: (self._task.networks[each.network].megabytes, self.costs.work(each)))
        for design in dict.fromkeys([*designs, smallest]):
            candidate = replace(design, samples=self._share)
            is_open = not (trial := self._journal.find(candidate)) or not trial.export
            if is_open and (design == smallest or self._may_keep_bounds(design)) and self._is_available(design):
                self._probe(candidate, None, design == smallest)
            if self._journal.best:
                return
        raise self._bounds.refusal([(each.candidate.name, each.export) for each in self._journal.trials if each.export])

    def _screen(self, seconds: float) -> bool:
        """One more design, if that takes no longer and leaves the time to make a model of it."""
        for forms in proposals(self._task, self._networks(), self._leading_designs()):
            for design in forms:
                candidate = replace(design, samples=self._share)
                if self._journal.find(candidate) or candidate in self._failed:
                    break
                cost, left = self.costs.probe(candidate), self._left() - self.costs.ending(design)
                is_affordable = cost <= min(seconds, left) and (
                    self.costs.most_images(design, left - self.costs.start(design)) >= self._fewest_worthwhile
                )
                if is_affordable and self._may_keep_bounds(design):
                    return self._try_probe(candidate, left)
                if cost > seconds and cost <= left / 2 and self._may_keep_bounds(design):
                    break  # it waits for a later turn, and no cheaper form takes its place
        return False

    def _give_more_images(self, seconds: float, only_leader: bool = False) -> bool:
        """To the design that is expected to do best with those that it has time for, if that may beat the leader."""
        leader, contenders = self._leader(), []
        for trial in [leader] if only_leader else self._largest_trials():
            design = trial.candidate.design
            images = self.costs.most_images(design, min(seconds, self._left() - self.costs.ending(design)))
            if images > trial.images and (images == self._all or images > _WORTH_MORE_IMAGES * trial.images):
                gap = self._expected_gap(design, images, leader)
                if gap.mean < gap.error and self._may_keep_bounds(design):
                    contenders.append((gap.mean + self._caution(design, leader) * gap.error, trial, images))
        for _, trial, images in sorted(contenders, key=lambda each: each[0]):
            if len(contenders) > 1 and images > 2 * _RUNG * trial.images:
                images = _RUNG * trial.images
            if (candidate := self._with_images(trial.candidate, images)) not in self._failed:
                return self._try_probe(candidate, self._left() - self.costs.ending(candidate))
        return False

    def _try_probe(self, candidate: Candidate, seconds: float) -> bool:
        if not self._is_available(candidate):
            return True
        try:
            self._probe(candidate, seconds + _OVERRUN * self._budget)
        except OtherPace as pace:
            self.costs.measured[candidate.design] = pace.seconds
            self._failed.add(candidate)
        except (UserError, RunError) as error:
            self._pass_over(candidate, error)
        return True

    def _probe(self, candidate: Candidate, most_seconds: float | None, insists: bool = False) -> None:
        self._announce(candidate)
        leader = self._leader() if self._journal.best else None
        outcome = self._trials.probe(candidate, most_seconds)
        self._record(outcome.trial)
        wins = not leader or self._beats(outcome.trial, leader)
        # An export takes long, so under bounds a design that is only screened waits for its full trial.
        waits = self._bounds and leader and outcome.trial.images < self._all and outcome.trial.images == leader.images
        if wins and not waits and (best := self._journal.best) and best.candidate.tuning:
            outcome.trial.on_finals = self._trials.on_finals(outcome.model)[0]
            wins = self._wins_finals(outcome.trial)
        self._conclude(outcome, wins and not waits, insists)

    # Fine-tuning

    def _tuning_may_gain(self) -> bool:
        """Where early stages help a probe, the images are unlike those that the network knows. Small networks gain on
        any images. Once a fine-tuning has lost, more of them come last."""
        best = self._journal.best
        if any(trial.candidate.tuning for trial in self._journal.trials):
            return bool(best and best.candidate.tuning)
        return bool(self._leader().fit["head_stages"] or self._bounds or self._journal.stopped)

    def _next_tuning(self) -> Candidate | None:
        if len(self._task.finals) < _FEWEST_FOR_FINALS or not self._leader().cross_validated:
            return None
        if (stopped := self._journal.stopped) and stopped not in self._failed:
            return stopped if self._left() > self._tuning_seconds(stopped.with_epochs(1)) else None
        for candidate in self._tunings():
            done = [
                trial.candidate.tuning.epochs
                for trial in self._journal.trials
                if trial.candidate.tuning and trial.candidate.with_epochs(0) == candidate
            ]
            epochs = self._affordable_epochs(candidate)
            if epochs >= max(_LEAST_EPOCHS, 2 * max(done, default=0)) and candidate not in self._failed:
                return candidate.with_epochs(epochs)
        return None

    def _tunings(self) -> Iterator[Candidate]:
        """The likeliest first, and without their epochs. None is begun after one of the leader's has lost."""
        leader, best = self._leader(), self._journal.best
        tuned = [trial for trial in self._journal.trials if trial.candidate.tuning]
        if tuned and best is not tuned[-1]:
            yield tuned[-1].candidate.with_epochs(0)  # it may yet win with many more epochs
            return
        design, network = leader.candidate.design, self._task.networks[leader.candidate.network]
        if not (start := self._task.weights(network)) or not start.weights.read:
            return
        blocks, stages = unit_count(start.weights.read()), leader.fit["head_stages"]
        flip = self._task.safe_flip(may_turn_over=bool(stages) and not network.is_small)
        last = Tuning(third := math.ceil(blocks / 3), blocks - third, 0, flip, stages)
        whole = Tuning(blocks, 0, 0, flip, stages)
        ways = [*(replace(whole, teacher=teacher) for teacher in self._teachers()), last, whole]
        smaller = [side for side in reversed(sides_of(self._task, network)) if 0.65 < side / design.side < 0.9]
        if best and best.candidate.tuning:
            yield from (replace(design, tuning=way) for way in ways)
        else:
            yield from (replace(design, side=side, tuning=way) for way in ways for side in (design.side, *smaller))

    def _screen_a_teacher(self) -> bool:
        """The first of the networks that break the bounds, if a distillation from it would fit the time."""
        networks = (each for each in self._task.networks.values() if each.title not in self._task.unavailable)
        design = self._leader().candidate.design
        teacher = with_network(self._task, next(networks), design)[0]
        candidate = replace(teacher, samples=self._share)
        if self._may_keep_bounds(teacher) or self._journal.find(candidate) or candidate in self._failed:
            return False
        distilling = replace(design, tuning=Tuning(1, 0, _LEAST_DISTILLING_EPOCHS, "none", 0, teacher))
        is_affordable = len(self._task.finals) >= _FEWEST_FOR_FINALS and self._tuning_seconds(distilling) < self._left()
        return is_affordable and self._try_probe(candidate, self._left())

    def _teachers(self) -> list[Candidate]:
        """A design that breaks the bounds, and is clearly better than those that keep them."""
        leader = self._leader()
        gaps = {
            design: self._expected_gap(design, leader.images, leader).mean
            for design in (trial.candidate.design for trial in self._largest_trials())
            if not self._may_keep_bounds(design)
        }
        return [design for design in sorted(gaps, key=gaps.__getitem__)[:1] if gaps[design] < _TEACHERS_LEAD]

    def _affordable_epochs(self, candidate: Candidate) -> int:
        wanted = min(max(_LEAST_EPOCHS + 1, round(_WANTED_SAMPLES / self._all)), _MOST_EPOCHS)
        seconds = self._left() - self._tuning_seconds(candidate.with_epochs(0))
        return min(wanted, int(seconds / self.costs.epoch(candidate)))

    def _tuning_seconds(self, candidate: Candidate) -> float:
        costs, tuning = self.costs, candidate.tuning
        assert tuning is not None
        before = costs.training_start(candidate) + (costs.probe(tuning.teacher) if tuning.teacher else 0)
        return before + tuning.epochs * costs.epoch(candidate) + costs.finals(candidate) + costs.ending(candidate)

    def _tune(self) -> bool:
        if not (candidate := self._next_tuning()):
            return False
        assert candidate.tuning is not None
        planned, shape, costs = candidate.tuning.epochs, candidate.with_epochs(0), self.costs
        after = costs.finals(candidate) + costs.ending(candidate) - _OVERRUN * self._budget
        is_timed = shape in costs.measured or candidate == self._journal.stopped

        def suits(seconds_each: float) -> bool:
            """A run's rate falls to 0 over its epochs, so it is begun again if they are too many or far too few."""
            costs.measured[shape] = seconds_each
            is_late = planned * costs.epoch(shape) > self._left() - after
            return is_timed or not (is_late or self._affordable_epochs(shape) > 1.4 * planned)

        self._announce(candidate)
        self._journal.stopped = candidate
        self._journal.save()
        try:
            outcome = self._trials.tuning(candidate, lambda: self._left() - after, suits)
        except (OtherPace, UserError, RunError) as error:
            if not isinstance(error, OtherPace):
                self._pass_over(shape, error)
            self._journal.stopped = None
            return True
        if outcome is None:
            log.info("The time is up within this training. More --minutes continue it.")
            self._failed.add(candidate)
            return False
        self._record(outcome.trial)
        self._journal.stopped = None
        if not self._conclude(outcome, self._wins_finals(outcome.trial)):
            self._trials.record_finals()
        return True

    def _wins_finals(self, challenger: Trial) -> bool:
        best = self._journal.best
        assert best is not None
        best.on_finals = best.on_finals or self._trials.on_finals(self._trials.best_model())[0]
        gap = _gap(challenger.on_finals, best.on_finals)
        return gap.mean + self._caution(challenger.candidate, best) * gap.error < 0

    # Judging

    def _leader(self) -> Trial:
        """The best probe that may keep the bounds. A trial takes the lead only by beating the one that has it."""
        probes = [trial for trial in self._probes() if not trial.misses_bounds]
        leader, *others = [trial for trial in probes if trial.export or self._may_keep_bounds(trial.candidate)]
        for trial in others:
            leader = trial if self._beats(trial, leader) else leader
        return leader

    def _beats(self, challenger: Trial, leader: Trial) -> bool:
        gap = self._expected_gap(challenger.candidate.design, challenger.images, leader)
        is_allowed = self._may_keep_bounds(challenger.candidate)
        return is_allowed and gap.mean + self._caution(challenger.candidate, leader) * gap.error < 0

    def _expected_gap(self, design: Candidate, images: int, leader: Trial) -> Gap:
        """From a design with that many images to the leader. They are compared on the most images that both had."""
        ours, theirs = (
            {trial.images: trial.cross_validated for trial in self._probes() if trial.candidate.design == each}
            for each in (design, leader.candidate.design)
        )
        shared = max(ours.keys() & theirs.keys())
        gap = Gap(0, 0) if design == leader.candidate.design else _gap(ours[shared], theirs[shared])
        return gap._replace(mean=gap.mean - _LEARNING_CURVE * math.log(images / leader.images))

    def _caution(self, challenger: Candidate, holder: Trial) -> float:
        """By how many standard errors a challenger must win. Chance alone must not pick a slower model."""
        slowness = self.costs.work(challenger) / self.costs.work(holder.candidate)
        return 0 if slowness < 1.2 else 1 if slowness < 3 else 2

    def _is_solved(self) -> bool:
        score = self._leader().cross_validated
        return not score or (score.error is not None and score.error <= _SOLVED)

    def _may_keep_bounds(self, candidate: Candidate) -> bool:
        design, trials = candidate.design, [each for each in self._probes() if each.export or each.misses_bounds]
        if verdicts := [not each.misses_bounds for each in trials if each.candidate.design == design]:
            return verdicts[-1]
        is_quick = self.costs.milliseconds(design) <= self._bounds.milliseconds
        return is_quick and self._bounds.allow_size(self._task.networks[design.network].megabytes)

    # Bookkeeping

    @property
    def _share(self) -> int | None:
        """How many images each design is screened on. None is all."""
        return self._journal.trials[0].candidate.samples

    @property
    def _fewest_worthwhile(self) -> float:
        """A design that has time for fewer images than this cannot make up for that."""
        return min(self._all, max(self._leader().images, 2 * (self._share or self._all)))

    def _with_images(self, design: Candidate, images: int, slack: float = 1) -> Candidate:
        return replace(design, samples=None if slack * images >= self._all else images)

    def _left(self) -> float:
        return self._budget - self._journal.seconds

    def _probes(self) -> list[Trial]:
        return [trial for trial in self._journal.trials if not trial.candidate.tuning]

    def _largest_trials(self) -> list[Trial]:
        """One for each design."""
        return [*{each.candidate.design: each for each in sorted(self._probes(), key=lambda at: at.images)}.values()]

    def _leading_designs(self) -> list[Candidate]:
        leader = self._leader()
        designs = [trial.candidate.design for trial in self._largest_trials() if self._may_keep_bounds(trial.candidate)]
        designs.sort(key=lambda design: self._expected_gap(design, leader.images, leader).mean)
        by_network = {design.network: design for design in reversed([leader.candidate.design, *designs])}
        return [
            design for design in dict.fromkeys([leader.candidate.design, *designs]) if design in by_network.values()
        ]

    def _networks(self) -> list[Network]:
        networks = [each for each in self._task.networks.values() if each.title not in self._task.unavailable]
        return [each for each in networks if self._bounds.allow_size(each.megabytes)]

    def _is_available(self, candidate: Candidate) -> bool:
        if not (is_there := bool(self._task.weights(self._task.networks[candidate.network]))):
            self._failed.add(candidate)
        return is_there

    def _announce(self, candidate: Candidate) -> None:
        images = f"{candidate.samples:,} of the {self._all:,}" if candidate.samples else f"{self._all:,}"
        log.info("%s  Trying %s, on %s images.", minutes_and_seconds(self._journal.seconds), candidate.name, images)

    def _record(self, trial: Trial) -> None:
        self._journal.trials = [*(each for each in self._journal.trials if each.candidate != trial.candidate), trial]

    def _conclude(self, outcome: Outcome, wins: bool, insists: bool = False) -> bool:
        is_best = wins and self._trials.adopt(outcome, insists)
        self._journal.save()
        log_trial(outcome.trial, self._journal)
        return is_best

    def _pass_over(self, candidate: Candidate, error: Exception) -> None:
        log.warning("%s is passed over. %s", candidate.design.name, error)
        self._failed.add(candidate)


def _gap(ours: Score | None, theirs: Score | None) -> Gap:
    return ours.gap_to(theirs) if ours and theirs else Gap(0, 0)
