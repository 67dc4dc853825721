"""Running one candidate through `probe` or `train`, and making it the model of the run folder."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from contextvars import Context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.held_out import with_images
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.data.splits.hashes import content_hashes
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.evaluation.scoring import score_model
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import Predictor
from imgclsmob_tp.runtime.logs import in_the_background
from imgclsmob_tp.runtime.outputs import remove, write_bytes
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.tools.auto.bounds import Bounds, Export, deliver
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.costs import LEAST_SPEED_UP, MOST_SPEED_UP
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.scores import Score, answers_of, calibrated
from imgclsmob_tp.tools.auto.task import Task, megabytes_of
from imgclsmob_tp.tools.export.export import export
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.probe import FittedProbe, stored_bytes
from imgclsmob_tp.training.train import train
from model_zoo.weights.source import WeightSource

_MOST_COMPUTED_AT_ONCE = 200  # more features than this come from the cache
_WARM_UP_STEPS, _TIMED_STEPS, _TIMED_SECONDS = 3, 8, 4
_GLANCE = 16  # images. A run must validate, but its model is judged apart, once it is calibrated
_LEAST_CROP_AREA = 0.4

Result = TypeVar("Result")


class OtherPace(Exception):
    """A trial was given up, since it takes so many `seconds` for each image that another effort suits the time."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Outcome(NamedTuple):
    trial: Trial
    model: Model  # calibrated
    write_run: Callable[[Model], None]  # fills the run folder


class Trials:
    def __init__(self, task: Task, journal: Journal, bounds: Bounds) -> None:
        self._task, self._journal, self._bounds = task, journal, bounds
        self._folder, self._work = journal.folder, journal.folder.path / ".trials"

    @property
    def has_spent_finals(self) -> bool:
        """Whether images of the part that is reported on have judged a trial."""
        return self._task.reported_part == VAL and any(trial.on_finals for trial in self._journal.trials)

    def as_step(self, command: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Run a command quietly. It guards its own inputs, since a later step may replace what this one reads."""
        with in_the_background():
            return Context().run(command, *arguments, **options)

    def probe(self, candidate: Candidate, most_seconds: float | None) -> Outcome:
        """Raises OtherPace if its images will take longer than that."""
        began, images = time.monotonic(), candidate.samples or len(self._task.train)
        pace = _EmbeddingPace(images, most_seconds)
        with in_the_background():
            fitted = self._task.probe_of(candidate).fit(scores=False, watch=pace.note)
            folds = Folds.of(fitted.train)
            answers = [choice.held_out_answers(fitted.rows, folds) for choice in fitted.choices]
            score, model = (
                Score.of(answers, fitted.train),
                calibrated(fitted.model, answers) if answers else fitted.model,
            )
            fit_seconds, latency = time.monotonic() - pace.last, _latency(fitted.backbone)
        embedding = scoring = pace.seconds_each or max(latency, self._task.decoding_seconds)
        if pace.seconds_each and fitted.backbone.dtype != "float32":
            scoring = min(max(latency, LEAST_SPEED_UP * embedding), MOST_SPEED_UP * embedding)
        seconds = time.monotonic() - began
        start = max(0.1, seconds - fit_seconds - embedding * pace.computed)
        times = {"start": start, "embedding": embedding, "scoring": scoring, "fit": fit_seconds}
        trial = Trial(candidate, images, seconds, megabytes_of(model), 1000 * latency, fitted.chosen, times, score)
        return Outcome(trial, model, partial(self._write_probe, fitted))

    def tuning(
        self, candidate: Candidate, seconds_left: Callable[[], float], suits: Callable[[float], bool]
    ) -> Outcome | None:
        """None if the time ran out, which leaves a checkpoint. `suits` judges the seconds that each image takes."""
        began, run = time.monotonic(), self._run_of(candidate)
        for needed in self._needs(candidate):
            if not (folder := self._run_of(needed)).metrics.exists():
                with in_the_background():
                    self._task.probe_of(needed).fit(scores=False).write(folder)
        recipe, settings = self.training_settings(candidate, lambda needed: self._run_of(needed).path)
        config = Config.from_file(recipe, **settings, save_dir=run.path)
        pace = _TrainingPace((config.batch_size or 1) * config.towers, seconds_left, suits)
        load_tensorflow()
        from imgclsmob_tp.training.engine.callbacks.stopping import StopAfterStep

        self.as_step(train, replace(config, val_samples=_GLANCE), callbacks=[StopAfterStep(pace.stops)], tests=False)
        if pace.unsuitable:
            raise OtherPace(pace.unsuitable)
        if not run.best.exists():
            return None
        model = Model.of(WeightSource.file(run.best))
        score, model = self.on_finals(model)
        model = model.with_record(calibrated_on=np.unique(content_hashes(self._task.finals)), figures={})
        latency = self.as_step(_latency, Backbone.of(model, self._task.config.hardware))
        seconds = time.monotonic() - began
        trial = Trial(candidate, len(self._task.train), seconds, megabytes_of(model), 1000 * latency, on_finals=score)
        trial.fit = {"penalty": None, "head_stages": model.info.options.get("head_stages", 0)}
        return Outcome(trial, model, partial(self._write_training, run))

    def training_settings(
        self, candidate: Candidate, folder_of: Callable[[Candidate], Path]
    ) -> tuple[str, dict[str, Any]]:
        """The recipe and the flags. `folder_of` tells where the probes are that it needs."""
        tuning = candidate.tuning
        assert tuning is not None
        seed = self._journal.seed if self._task.config.seed < 0 else self._task.config.seed
        settings = self._task.settings("train", candidate) | {"flip": tuning.flip, "seed": seed}
        settings |= {"num_epochs": tuning.epochs, "val_interval": tuning.epochs}
        settings["resize_mode"] = candidate.resize_mode or self._task.probe.model.record.resize_mode or "crop"
        settings |= {"min_crop_area": _LEAST_CROP_AREA} if settings["resize_mode"] == "crop" else {}
        settings |= {"freeze_blocks": tuning.frozen} if tuning.frozen else {}
        settings |= {"head_stages": tuning.head_stages} if tuning.head_stages else {}
        if tuning.teacher:
            return "distil", settings | {"teacher": str(folder_of(tuning.teacher))}
        return "last_blocks" if tuning.frozen else "finetune", settings

    def on_finals(self, model: Model) -> tuple[Score | None, Model]:
        """Its score, and the model as those images calibrate it."""
        images, hardware = model.relabelled(self._task.finals), self._task.config.hardware
        scored = self.as_step(score_model, model, images, hardware, (1,), keeps_answers=True)
        answers = answers_of(scored)
        return Score.of(answers, scored.source), calibrated(model, answers)

    def best_model(self) -> Model:
        """It is read at once, since its file may be replaced."""
        source = WeightSource.file(self._folder.best)
        assert source.read is not None
        weights = source.read()
        return Model.of(replace(source, read=lambda: weights))

    def adopt(self, outcome: Outcome, insists: bool = False) -> bool:
        """Make it the folder's model, unless its export misses the bounds. See `Bounds.measured_export`."""
        trial, model = outcome.trial, self._with_finals_recorded(outcome.model)
        if self._bounds:
            write_bytes(file := self._work / "candidate.safetensors", stored_bytes(model))
            if not self.export(trial, file, insists):
                return False
        self._journal.result = None
        outcome.write_run(model)
        self._journal.best = trial
        self._journal.save()
        return True

    def export(self, trial: Trial, file: Path, insists: bool = False) -> bool:
        """Whether its export keeps the bounds. Only then does that replace the output."""
        bounds, began = self._bounds, time.monotonic()
        assert bounds.format is not None
        config, draft = (
            Config(**self._task.for_trained_model("export"), resume=str(file)),
            self._work / bounds.file_name,
        )

        def write(quantize: str | None) -> Export:
            assert bounds.format is not None
            _remove_all(draft)
            found = self.as_step(export, config, bounds.format.name, draft, quantize=quantize)
            return {"quantize": quantize, "megabytes": found["bytes"] / 1e6, "milliseconds": found["latency_ms"]}

        trial.export = bounds.measured_export(trial.megabytes, write, insists)
        trial.times["export"] = time.monotonic() - began
        trial.misses_bounds = not (trial.export and bounds.are_kept_by(trial.export))
        if not trial.misses_bounds:
            # The folder keeps its own, for a later start with another --output.
            for path in dict.fromkeys((self._folder.path / bounds.file_name, bounds.output_in(self._folder.path))):
                deliver(draft, path)
        return not trial.misses_bounds

    def record_finals(self) -> None:
        """In the best model, once they have judged it and it has stayed."""
        self.write_model(self._with_finals_recorded(self.best_model()))
        self._journal.result = None
        self._journal.save()

    def write_model(self, model: Model) -> None:
        content = stored_bytes(model)
        for path in (self._folder.last, self._folder.best):
            write_bytes(path, content)

    def tidy(self) -> None:
        """Only a stopped fine-tuning and its probes are of further use."""
        stopped = self._journal.stopped
        kept = [self._run_of(each).path for each in (stopped, *self._needs(stopped))] if stopped else []
        for path in {*self._work.glob("*"), *([] if kept else [self._work])} - {*kept}:
            _remove_all(path)

    def _with_finals_recorded(self, model: Model) -> Model:
        """Validation images that have picked the winner count as learnt from, so that no command reports on them."""
        if not self.has_spent_finals:
            return model
        return model.with_record(history=with_images(model.record.history, self._task.finals))

    def _write_probe(self, fitted: FittedProbe, model: Model) -> None:
        replace(fitted, model=model).write(self._folder)

    def _write_training(self, run: RunFolder, model: Model) -> None:
        for path in (self._folder.probe, self._folder.test):
            remove(path)
        self._folder.write_settings({**(run.settings() or {}), "val_samples": None}, run.derived_settings())
        self.write_model(model)
        write_bytes(self._folder.metrics, run.metrics.read_bytes())

    @staticmethod
    def _needs(candidate: Candidate) -> list[Candidate]:
        return [candidate.tuning.teacher] if candidate.tuning and candidate.tuning.teacher else []

    def _run_of(self, candidate: Candidate) -> RunFolder:
        return RunFolder(self._work / digest(repr(candidate))[:16])


class _EmbeddingPace:
    def __init__(self, images: int, most_seconds: float | None) -> None:
        self._left, self._most_seconds = images, most_seconds
        self._began = self.last = time.monotonic()
        self._timed: list[tuple[int, float]] = []  # images, and their seconds

    @property
    def computed(self) -> int:
        return sum(count for count, _ in self._timed)

    @property
    def seconds_each(self) -> float | None:
        """The first images also wait for the network to load."""
        counts, seconds = zip(*self._timed[1:], strict=True) if len(self._timed) > 1 else ((), ())
        return sum(seconds) / sum(counts) if counts else None

    def note(self, rows: np.ndarray, _features: np.ndarray) -> None:
        before, self.last, self._left = self.last, time.monotonic(), self._left - len(rows)
        self._timed += [(len(rows), self.last - before)] * (len(rows) <= _MOST_COMPUTED_AT_ONCE)
        each, most = self.seconds_each, self._most_seconds
        if each and most is not None and self._left and self.last - self._began + self._left * each > most:
            raise OtherPace(each)


class _TrainingPace:
    def __init__(self, batch: int, seconds_left: Callable[[], float], suits: Callable[[float], bool]) -> None:
        self._batch, self._seconds_left, self._suits = batch, seconds_left, suits
        self._times: list[float] | None = []  # None once the pace is judged
        self.unsuitable: float | None = None

    def stops(self) -> bool:
        if self._times is not None:
            self._times.append(time.monotonic())
            timed = self._times[_WARM_UP_STEPS:]
            if len(timed) > _TIMED_STEPS and timed[-1] - timed[0] > _TIMED_SECONDS:
                each, self._times = (timed[-1] - timed[0]) / (len(timed) - 1) / self._batch, None
                self.unsuitable = None if self._suits(each) else each
        return bool(self.unsuitable) or self._seconds_left() < 0


def _latency(backbone: Backbone) -> float:
    """Seconds for one image in float32 on the CPU, as `predict` runs it. A head adds next to nothing."""
    hardware = replace(backbone.hardware, device="cpu", num_gpus=0)
    image = np.zeros((1, *backbone.info.preprocessing.shape), np.uint8)
    with Predictor(Model(backbone.source, backbone.info), hardware).open(1) as predict:
        return statistics.median(timeit.repeat(lambda: predict([{"images": image}]), number=1, repeat=4)[1:])


def _remove_all(path: Path) -> None:
    """Only for the folder of trials, which is ours alone."""
    for each in sorted((path, *path.rglob("*")), reverse=True):
        each.rmdir() if each.is_dir() else remove(each)
