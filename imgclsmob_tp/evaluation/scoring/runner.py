"""Running a model over a source, be it on our towers or in an export's runtime."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.kept_answers import KeptAnswers
from imgclsmob_tp.evaluation.scoring.loop import Batch, ImageBatches, Tally, score, side_by_side
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import PROGRESS, counted, log, progress_bar
from imgclsmob_tp.targets.scorecard import Scorecard
from model_zoo.weights.model_file import ModelInfo

DEFAULT_BATCH_SIZES = {"GPU": 64, "CPU": 16}  # beyond it, a layer's maps outgrow a CPU's cache


class TowerOutputs(NamedTuple):
    logits: np.ndarray
    embeddings: np.ndarray


RunTowers = Callable[[Sequence[Batch]], list[TowerOutputs]]  # up to one batch on each


class OpenTowers(NamedTuple):
    run: RunTowers
    batch_size: int  # of all the towers together
    place: str


class Runner(ABC):
    """A model and the source that it is to run on."""

    cost: Cost | None

    def __init__(self, info: ModelInfo, source: Source, hardware: Hardware, device_kind: str, towers: int) -> None:
        self._info, self._source, self._log_interval, self.towers = info, source, hardware.log_interval, towers
        self.device_kind, self.preprocessings = device_kind, [info.preprocessing]  # a batch has images for each
        self._batch_size = min(hardware.batch_size or DEFAULT_BATCH_SIZES[device_kind], len(source))
        self._workers = machine.worker_count(hardware.workers) if len(source) > self._batch_size else 0

    def __str__(self) -> str:
        steps = " and ".join(each.summary() for each in self.preprocessings)
        return f"{steps}; {self._place()}, batch {self._batch_size}, {counted(self._workers, 'data worker')}"

    @abstractmethod
    def _place(self) -> str:
        """Where it runs, in words."""

    @abstractmethod
    def _open_towers(self) -> AbstractContextManager[RunTowers]: ...

    def score(self, card: Scorecard, answers: KeptAnswers | None = None) -> Tally:
        """Feed the whole source to the scorecard."""
        tally = Tally(card)
        with self.running("scoring", "scored") as (towers, batches):

            def keeping(group: Sequence[Batch]) -> list[TowerOutputs]:
                outputs = towers(group)
                if answers:
                    for batch, own in zip(group, outputs, strict=True):
                        answers.add(batch.indices, own.logits)
                return outputs

            score(keeping, batches, tally, self.towers)
        tally.check(self._source)
        return tally

    @contextmanager
    def serving(self) -> Iterator[OpenTowers]:
        """The towers alone, for batches that do not come from the source."""
        with self._open_towers() as towers:
            yield OpenTowers(towers, self._batch_size * self.towers, self._place())

    @contextmanager
    def running(self, activity: str, done: str) -> Iterator[tuple[RunTowers, Iterator[Batch]]]:
        """The towers, and the source's batches in order. The two words are for showing the progress."""
        with (
            self._open_batches() as batches,
            progress_bar(len(self._source), activity, "image") as bar,
            self._open_towers() as towers,
        ):

            def showing_progress() -> Iterator[Batch]:
                seen = 0
                for number, batch in enumerate(batches, start=1):
                    yield batch
                    seen += len(batch.indices) + batch.skipped
                    bar.update(seen - bar.n)
                    if number % (self._log_interval * self.towers) == 0:
                        log.log(PROGRESS, "%s %d/%d", done, seen, len(self._source))

            yield towers, showing_progress()

    @contextmanager
    def _open_batches(self) -> Iterator[Iterator[Batch]]:
        workers, unreadable = math.ceil(self._workers / len(self.preprocessings)), set[int]()
        with ExitStack() as stack:
            loaders = (ImageBatches(self._source, steps, self._batch_size, workers) for steps in self.preprocessings)
            streams = [stack.enter_context(loader).read(named=unreadable) for loader in loaders]
            yield streams[0] if len(streams) == 1 else map(side_by_side, zip(*streams, strict=True))


class ExportRunner(Runner):
    def __init__(self, export: Export, info: ModelInfo, source: Source, hardware: Hardware) -> None:
        if hardware.device == "gpu":
            raise UserError(f"{export.label} is an export, which is run on the CPU. Leave out --device gpu.")
        super().__init__(info, source, hardware, "CPU", 1)
        self._export, self.cost, self._run = export, export.cost, export.load()

    def _place(self) -> str:
        return f"{self._export.format.runtime} on the CPU"

    @contextmanager
    def _open_towers(self) -> Iterator[RunTowers]:
        yield lambda batches: [self._outputs(batch.arrays["images"]) for batch in batches]

    def _outputs(self, images: np.ndarray) -> TowerOutputs:
        """An export gives no features. Its gate's score stands in for them."""
        shape, no_scores = (len(images), len(self._info.classes)), np.zeros(len(images), np.float32)
        if not len(images):  # none of the batch could be read
            return TowerOutputs(np.zeros(shape, np.float32), no_scores[:, None])
        found = self._run(images)
        if np.shape(found.get("logits", ())) != shape or (self._info.gate and "unknown_score" not in found):
            raise UserError(f"The outputs of {self._export.label} do not fit its description. Export it anew.")
        return TowerOutputs(found["logits"], found.get("unknown_score", no_scores)[:, None])
