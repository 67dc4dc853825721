"""What a run folder says of its run, read without touching its weights."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import DEFAULTS, SETTINGS
from imgclsmob_tp.config.files import read_recorded_settings
from imgclsmob_tp.formats.checkpoint import Checkpoint, DamagedCheckpoint
from imgclsmob_tp.formats.position import Position, Row, figure_and_direction, figure_key
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.formats.upgrade import was_minimised
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.figure_styles import lower_is_better

RUNNING, STOPPED, FAILED, FINISHED = "running", "stopped", "failed", "finished"

_SIGNS_OF_A_RUN = {"metrics.jsonl", "derived.yaml", "checkpoints", ".lock"}  # beside a config.yaml
_PROBE_DEFAULTS = {name: value for name, value in DEFAULTS.items() if "probe" in SETTINGS[name].commands}


@dataclass(frozen=True)
class RunSummary:
    folder: RunFolder
    status: str
    command: str  # train or probe
    settings: dict[str, Any]  # as they were resolved, with `lanes`
    position: Position
    validated_on: str | None  # tells sets of validation images apart, where a checkpoint is left to say
    best: Row | None
    test: dict[str, Any] | None
    is_whole: bool  # it has no epochs left to train
    failure: dict[str, Any]  # the `error` that ended its last start, and whether it `diverged`

    @classmethod
    def read(cls, path: Path) -> RunSummary:
        folder = RunFolder(path)
        is_running = folder.is_being_written()  # asked first: a run that ends meanwhile must not seem stopped
        command, defaults = ("probe", _PROBE_DEFAULTS) if folder.probe.exists() else ("train", DEFAULTS)
        recorded = {name: value for name, value in read_recorded_settings(folder.config).items() if value is not None}
        settings = defaults | recorded
        if settings["train_data"] and settings["data_dir"] == DEFAULTS["data_dir"]:
            settings["data_dir"] = None  # the default names a data set that this run never read
        position, identity = _saved_position(folder) or (_position_from_metrics(folder, settings), {})
        if command == "train":
            settings["model"] = settings["model"] or identity.get("model")
            settings["lanes"] = identity.get("lanes") or _lanes(settings)
        failure = _read_json(folder.failure) or {}
        is_whole = command == "probe" or (
            position.closed_epochs >= settings["num_epochs"] or position.is_out_of_patience(settings["patience"])
        )
        # metrics.jsonl is written after the model files, so it tells whether the last save was cut short.
        is_finished = is_whole and 0 < len(position.metrics) <= _count_lines(folder.metrics)
        status = RUNNING if is_running else FINISHED if is_finished else FAILED if failure else STOPPED
        images, test = identity.get("validation_data"), _read_json(folder.test)
        return cls(folder, status, command, settings, position, images, position.best(), test, is_whole, failure)

    @property
    def has_diverged(self) -> bool:
        return self.status == FAILED and bool(self.failure.get("diverged"))

    def to_json(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder.path),
            "status": self.status,
            "command": self.command,
            "settings": self.settings,
            "epochs": self.position.closed_epochs,
            "best_metric": self.position.best_key,
            "best": self.best,
            "test": self.test and {name: value for name, value in self.test.items() if not isinstance(value, list)},
            "error": self.failure.get("error") if self.status == FAILED else None,
        }


def read_runs(places: Iterable[Path]) -> list[RunSummary]:
    """The runs in and below those folders. One that cannot be read is named, and left out."""
    runs: list[RunSummary] = []
    seen: set[str] = set()
    for place in places:
        if not place.is_dir():
            raise UserError(f"There is no folder {place}. Give run folders, or folders that hold them.")
        for path in _run_folders(place, seen):
            try:
                runs.append(RunSummary.read(path))
            except UserError as error:
                log.warning("Leaving out %s: %s", path, error)
    return runs


def _run_folders(place: Path, seen: set[str]) -> Iterator[Path]:
    for parent, folders, files in os.walk(place, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        is_run = "config.yaml" in files and not _SIGNS_OF_A_RUN.isdisjoint((*folders, *files))
        folders[:] = sorted(
            name for name in folders if not (name.startswith(".") or (is_run and name == "checkpoints"))
        )
        if is_run:
            yield Path(parent)


def _saved_position(folder: RunFolder) -> tuple[Position, dict[str, Any]] | None:
    """From the newest checkpoint's header, which alone knows which epochs compete for the best."""
    for path in folder.checkpoint_files():
        with suppress(DamagedCheckpoint, OSError):
            checkpoint = Checkpoint.header(path)
            return checkpoint.position, checkpoint.run.identity
    return None


def _position_from_metrics(folder: RunFolder, settings: dict[str, Any]) -> Position:
    """For a probe, or a run whose checkpoints were left behind."""
    rows = [{"val_samples": 0} | row for row in folder.read_metrics()]
    named, is_lowest = figure_and_direction(settings.get("best_metric"))
    keys: tuple[str, ...] = (
        figure_key(named or ""),
        named or "",
        "val_error_top1",
        "val_mean_average_precision",
        "val_mean_error",
    )
    keys += (*(key for row in rows[:1] for key in row if "/" in key), "val_loss")
    keys += ("val_unknown_auc", "val_unknown_share")  # of a one-class model
    best_key = next((key for key in keys if any(row.get(key) is not None for row in rows)), None)
    directions = (is_lowest, lower_is_better(best_key or ""), was_minimised(best_key or ""))
    is_lowest = next(each for each in directions if each is not None)
    epochs = rows[-1]["epoch"] if rows else 0
    return Position("", closed_epochs=epochs, metrics=rows, best_key=best_key, best_is_lowest=is_lowest)


def _lanes(settings: dict[str, Any]) -> int:
    if settings["global_batch"] and settings["batch_size"]:
        return int(settings["global_batch"] // settings["batch_size"])
    return int(max(1, settings["num_gpus"]) * (settings["accum_steps"] or 1))


def _count_lines(path: Path) -> int:
    with suppress(OSError):
        return path.read_bytes().count(b"\n")
    return 0


def _read_json(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return None
