"""Running an ensemble's members on the same images, and averaging their answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_among
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.loop import Batch, images_key
from imgclsmob_tp.evaluation.scoring.runner import Runner, RunTowers, TowerOutputs
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.runs.models.ensemble import Ensemble, LogitMap
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.targets import Targets


class EnsembleRunner(Runner):
    """All members are in memory at once. Those with the same preprocessing share the decoded images."""

    def __init__(self, ensemble: Ensemble, runners: Sequence[Runner], source: Source, hardware: Hardware) -> None:
        slowest = min(runners, key=lambda runner: runner.towers)
        kind = "GPU" if all(runner.device_kind == "GPU" for runner in runners) else "CPU"
        super().__init__(ensemble.info, source, hardware, kind, slowest.towers)
        self.members, self.runners, self._targets = ensemble.members, runners, Targets.of(ensemble.info)
        steps = [member.info.preprocessing for member in self.members]
        self.preprocessings = [each for number, each in enumerate(steps) if each not in steps[:number]]
        self._keys = [images_key(self.preprocessings.index(each)) for each in steps]
        self._maps = [LogitMap.between(member.info, ensemble.info) for member in self.members]
        self._is_seen = [None if member.seen is None else is_among(source, member.seen) for member in self.members]
        costs = [(runner.cost, len(member.flips)) for runner, member in zip(runners, self.members, strict=True)]
        known = [(cost.params, views * cost.macs) for cost, views in costs if cost]
        self.cost = Cost(*map(sum, zip(*known, strict=True))) if len(known) == len(costs) else None

    def _place(self) -> str:
        views = sum(len(member.flips) for member in self.members)
        places = " and ".join(dict.fromkeys(runner._place() for runner in self.runners))
        is_out_of_fold = self.members[0].seen is not None
        return f"{places}, {'out of fold' if is_out_of_fold else f'the mean of {views} answers'}"

    @contextmanager
    def _open_towers(self) -> Iterator[RunTowers]:
        with ExitStack() as stack:
            yield partial(self._run, [stack.enter_context(runner._open_towers()) for runner in self.runners])

    def _run(self, towers: Sequence[RunTowers], batches: Sequence[Batch]) -> list[TowerOutputs]:
        answers = [self._run_member(number, own, batches) for number, own in enumerate(towers)]
        return [self._mean(batch, own) for batch, own in zip(batches, zip(*answers, strict=True), strict=True)]

    def _rows(self, number: int, batch: Batch) -> np.ndarray | slice:
        """Those of a batch that a member scores."""
        is_seen = self._is_seen[number]
        return slice(None) if is_seen is None else np.flatnonzero(~is_seen[batch.indices])

    def _run_member(self, number: int, towers: RunTowers, batches: Sequence[Batch]) -> list[tuple[TowerOutputs, ...]]:
        """For each batch, the member's outputs for each view."""

        def view(batch: Batch, axes: tuple[int, ...]) -> Batch:
            rows = self._rows(number, batch)
            images = np.ascontiguousarray(np.flip(batch.arrays[self._keys[number]][rows], axes))
            return Batch({"images": images}, batch.indices[rows])

        outputs = [towers([view(batch, axes) for batch in batches]) for axes in self.members[number].flips]
        return list(zip(*outputs, strict=True))

    def _mean(self, batch: Batch, answers: Sequence[Sequence[TowerOutputs]]) -> TowerOutputs:
        """Each member counts once, however many views it has. A gate sees the image as it is, as in calibration."""
        shape = len(batch.indices), len(self._info.classes)
        sums = np.zeros_like(self._targets.averageable(numpy_ops, np.zeros(shape)))
        counts, scores, gates = np.zeros((3, len(sums), 1))
        with np.errstate(invalid="ignore"):  # an output that is not finite stays so, and is reported by the caller
            for number, views in enumerate(answers):
                rows = self._rows(number, batch)
                for logits in (self._maps[number](view.logits).astype(np.float64) for view in views):
                    logits[~np.isfinite(logits)] = np.nan
                    sums[rows] += self._targets.averageable(numpy_ops, logits) / len(views)
                counts[rows] += 1
                if gate := self.members[number].info.gate:
                    scores[rows, 0] += gate.scores(views[0].embeddings)
                    gates[rows] += 1
            mean = self._targets.logits_of_mean(numpy_ops, sums / counts).astype(np.float32)
        # The members' features lie in different spaces, so the mean score of their gates stands in for them.
        return TowerOutputs(mean, answers[0][0].embeddings if len(answers) == 1 else scores / gates.clip(1))
