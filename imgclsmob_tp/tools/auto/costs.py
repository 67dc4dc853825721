"""How long a candidate will take, from the trials that this machine has run."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.tools.auto.bounds import Bounds
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.task import Task
from model_zoo.processor import has_bfloat16

LEAST_SPEED_UP, MOST_SPEED_UP = 2, 3  # of embedding, by a quicker type than float32
_FIT_GROWTH = 1.3  # the head's fit takes time as this power of the images
_USUAL_MEGABYTES = 110
_HALF_SHARE = 0.65  # of its time in float32, that training takes in half precision
_SCORING_SHARE, _LEAST_SCORED = 0.3, 500  # of the budget. Beyond it, a fixed sample of a part is scored
_STARTS_OF_A_TRAINING, _STARTS_OF_AN_EXPORT = 3, 5  # as multiples of a probe's start


class Costs:
    """All times are in seconds. There must be a probe's trial in the journal."""

    def __init__(self, task: Task, journal: Journal, bounds: Bounds) -> None:
        self._task, self._journal, self._bounds = task, journal, bounds
        # Seconds for each image in trials that were given up: by design, or by fine-tuning without its epochs.
        self.measured: dict[Candidate, float] = {}

    def work(self, candidate: Candidate) -> float:
        return self._task.networks[candidate.network].work * candidate.area

    def probe(self, candidate: Candidate) -> float:
        images = candidate.samples or len(self._task.train)
        done = [trial for trial in self._journal.probes if trial.candidate.design == candidate.design]
        like = max(done or self._journal.probes, key=lambda trial: trial.images)
        fit = like.times["fit"] * (images / like.images) ** _FIT_GROWTH
        new_images = max(0, images - (like.images if done else 0))
        return self.start(candidate) + new_images * self.embedding(candidate) + fit

    def most_images(self, design: Candidate, seconds: float) -> int:
        """How many a probe can learn from in that time."""
        low, high = 0, len(self._task.train)
        while low < high:
            middle = (low + high + 1) // 2
            fits = self.probe(replace(design, samples=middle)) <= seconds
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def start(self, candidate: Candidate) -> float:
        """The first trial also loads the libraries."""
        first, *later = (trial.times["start"] / self._weight(trial.candidate) for trial in self._journal.probes)
        return (median(later) if later else first / 2) * self._weight(candidate)

    def embedding(self, candidate: Candidate) -> float:
        """For one image."""
        return self.measured.get(candidate.design) or self._each(candidate, "embedding")

    def scoring(self, candidate: Candidate) -> float:
        """For one image, in float32."""
        return max(self._each(candidate, "scoring"), self.embedding(candidate))

    def tuning(self, candidate: Candidate) -> float:
        """With all that must come before and after it."""
        teacher = candidate.tuning and candidate.tuning.teacher
        before = _STARTS_OF_A_TRAINING * self.start(candidate) + (self.probe(teacher) if teacher else 0)
        return before + candidate.epochs * self.epoch(candidate) + self.finals(candidate) + self.ending(candidate)

    def epoch(self, candidate: Candidate) -> float:
        tuning = candidate.tuning
        assert tuning is not None
        if measured := self.measured.get(candidate.with_epochs(0)):
            return measured * len(self._task.train)
        trained = tuning.blocks / (tuning.blocks + tuning.frozen)
        in_batches = min(self.scoring(candidate), LEAST_SPEED_UP * self.embedding(candidate))
        each = trained * self._task.networks[candidate.network].training_work * in_batches
        has_half = self._task.config.num_gpus or has_bfloat16()
        each *= _HALF_SHARE if has_half and not self._task.is_small(candidate) else 1
        each += (1 - trained) * self.embedding(candidate)
        return (each + (self.scoring(tuning.teacher) if tuning.teacher else 0)) * len(self._task.train)

    def finals(self, candidate: Candidate) -> float:
        """To judge a fine-tuning against the best model so far."""
        best = self._journal.best
        scored = [candidate, *([best.candidate] if best and not best.on_finals else [])]
        return sum(self.start(each) + len(self._task.finals) * self.scoring(each) for each in scored)

    def scored_images(self, candidate: Candidate) -> int:
        """The most of each held-out part. A small one leaves its time to the other."""
        *others, _ = sorted(len(source) for name, source in self._task.probe.parts.items() if name != TRAIN)
        images = int(_SCORING_SHARE * 60 * self._task.config.minutes / self.scoring(candidate))
        return max(_LEAST_SCORED, images // (1 + len(others)), images - sum(others))

    def ending(self, candidate: Candidate) -> float:
        """All that is left to do once that candidate has won: to export it, and to score it."""
        most, parts = self.scored_images(candidate), self._task.probe.parts
        counts = [min(most, len(source)) for name, source in parts.items() if name != TRAIN]
        seconds = sum(self.start(candidate) + count * self.scoring(candidate) for count in counts)
        if self._bounds.format:
            exports = [trial.times["export"] for trial in self._journal.trials if "export" in trial.times]
            seconds = 2 * seconds + (exports[-1] if exports else _STARTS_OF_AN_EXPORT * self.start(candidate))
        return seconds

    def milliseconds(self, candidate: Candidate) -> float:
        """For its export and one image, as the last export compared with its model."""
        like = self._most_like(candidate)
        factors = [each.export["milliseconds"] / each.milliseconds for each in self._journal.trials if each.export]
        return (
            float(factors[-1] if factors else 1) * like.milliseconds * self.work(candidate) / self.work(like.candidate)
        )

    def _each(self, candidate: Candidate, activity: str) -> float:
        """The large networks all gain from a quicker type, and the small ones do not."""
        like = self._most_like(candidate)
        is_alike = self._task.is_small(like.candidate) == self._task.is_small(candidate)
        seconds = like.times[activity if is_alike else "scoring"]
        decoding = min(self._task.decoding_seconds, 0.8 * seconds)
        return decoding + (seconds - decoding) * self.work(candidate) / self.work(like.candidate)

    def _most_like(self, candidate: Candidate) -> Trial:
        def distance(trial: Trial) -> tuple[bool, float, int]:
            ratio = abs(math.log(self.work(trial.candidate) / self.work(candidate)))
            return trial.candidate.network != candidate.network, ratio, -trial.images

        return min(self._journal.probes, key=distance)

    def _weight(self, candidate: Candidate) -> float:
        """Larger weights take longer to load and to compile."""
        return max(1, self._task.networks[candidate.network].megabytes / _USUAL_MEGABYTES) ** 0.7
