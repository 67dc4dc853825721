"""A run folder's files, and the order in which they are safely written."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from imgclsmob_tp.config.files import is_run_config, read_recorded_settings, read_settings, run_settings_text
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.formats.checkpoint import Checkpoint, DamagedCheckpoint
from imgclsmob_tp.runtime.errors import Diverged, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import (
    PARTIAL_FILES,
    atomic_write,
    declare_output,
    remove,
    unprotect,
    write_bytes,
    write_text,
)

SWEEP_RECORD, WINNER_RECORD = "sweep.json", "winner.json"  # by these, a sweep's folder stands for a model

_CHECKPOINT_NAME = re.compile(r"state-(\d+)\.safetensors")
# A run's records have names that a data set's files have too. Ours are told from the user's by these words.
_MARKS = {
    "config.yaml": b"format_version",
    "derived.yaml": b"format_version",
    "metrics.jsonl": b'"train_loss"',
    "test.json": b'"skipped"',
    "probe.json": b'"cross_validation"',
    "auto.json": b'"trials"',
    "failure.json": b'"diverged"',
    "tracker.json": b'"identity"',
}
_GLANCE_SECONDS = 0.2  # `runs` takes the lock for a moment, to see whether it is free


class FolderInUse(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Another process is training in {path}. Stop it, or use another --save-dir or --attempt.")


@dataclass(frozen=True)
class ModelCopies:
    """Which epochs' models are kept besides the last and the best, and where."""

    interval: int
    epochs_dir: str | None
    final_dir: str | None

    @classmethod
    def of(cls, settings: Settings) -> ModelCopies:
        return cls(settings.save_interval, settings.epochs_dir, settings.final_dir)

    @property
    def final_file(self) -> Path | None:
        """A --final-dir that ends in .safetensors is the file itself, unless there is a folder of that name."""
        if not self.final_dir:
            return None
        path = Path(self.final_dir).expanduser()
        return path if path.suffix == ".safetensors" and not path.is_dir() else path / "final.safetensors"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.test = self.path / "test.json"
        self.last = self.path / "last.safetensors"
        self.best = self.path / "best.safetensors"
        self.probe = self.path / "probe.json"  # only a probe's folder has it
        self.auto = self.path / "auto.json"  # only a folder of auto's has it
        self.failure = self.path / "failure.json"  # only while the last start has ended in an error
        self.tracker = self.path / "tracker.json"
        self.checkpoints = self.path / "checkpoints"
        self._derived = self.path / "derived.yaml"
        self._lock_file = self.path / ".lock"
        self._holder_file = self.path / ".holder"

    def best_models(self) -> list[Path]:
        """The run's best model. A sweep's folder has one for each run of its winner."""
        if is_sweep(self.path):
            return [RunFolder(run).best_model() for run in winning_runs(self.path)]
        return [self.best_model()]

    def best_model(self) -> Path:
        if is_sweep(self.path):
            first, *others = self.best_models()
            if others:
                raise needs_one_model(self.path, 1 + len(others), shlex.join(["--teacher", str(self.path)]))
            return first
        if not self.best.is_file():
            raise UserError(
                f"{self.path} has no {self.best.name}. Give a run that has validated an epoch, or a model file."
            )
        return self.best

    def settings(self) -> dict[str, Any] | None:
        """The recorded settings, if a run has started here."""
        if not self.config.exists():
            return None
        if not is_run_config(self.config):
            raise UserError(f"{self.config} is not a run's, and a run here would replace it. Use another --save-dir.")
        return read_settings(self.config)

    def holds_a_run(self) -> bool:
        return bool(self.settings() or self.has_checkpoints() or self.best.exists() or self.last.exists())

    def derived_settings(self) -> dict[str, Any]:
        """The recorded settings that were worked out, not asked for."""
        return read_recorded_settings(self._derived) if self._derived.exists() else {}

    def write_settings(self, resolved: dict[str, Any], derived: dict[str, Any]) -> None:
        write_text(self._derived, run_settings_text(derived))
        write_text(self.config, run_settings_text(resolved))

    @contextmanager
    def locked(self, launch_id: str) -> Iterator[None]:
        """Hold the folder for this process. The kernel lets go even after kill -9."""
        self._declare_files()
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock_file.open("a").close()
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --save-dir.") from None
        with ExitStack() as held:
            try:
                held.enter_context(self._lock().acquire(_GLANCE_SECONDS, blocking=True))
            except Timeout:
                raise FolderInUse(self.path) from None
            except (OSError, NotImplementedError) as error:
                log.warning("%s cannot be locked (%s). Never start two runs in it.", self.path, error)
            for partial in (*self.path.glob(PARTIAL_FILES), *self.checkpoints.glob(PARTIAL_FILES)):
                remove(partial)
            write_text(self._holder_file, launch_id)
            try:
                yield
            finally:
                remove(self._holder_file)
                if made and list(self.path.iterdir()) == [self._lock_file]:
                    remove(self._lock_file)  # the run was refused before it wrote anything
                    for folder in made:
                        with suppress(OSError):
                            folder.rmdir()

    def _declare_files(self) -> None:
        declare_output("--save-dir", self.path, is_folder=True)
        unprotect(self.config)  # a run may be started from its own settings
        for name in _MARKS:
            declare_output("--save-dir", self.path / name, is_ours=lambda path: _MARKS[path.name] in path.read_bytes())
        for path in (self.best, self.last):
            declare_output("--save-dir", path)

    def is_in_use(self) -> bool:
        try:
            with self._lock():
                return False
        except (OSError, NotImplementedError) as error:
            return isinstance(error, Timeout)

    def is_being_written(self) -> bool:
        """Whether a process holds it. The lock of a run that ended in good order is not touched."""
        return self._holder_file.exists() and self.is_in_use()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Keep the error that ends a training, so that it can be told from one that was stopped."""
        remove(self.failure)
        try:
            yield
        except Exception as error:
            with suppress(OSError):  # a full disk may be the very error
                noted = {"error": str(error) or repr(error), "diverged": isinstance(error, Diverged)}
                write_text(self.failure, json.dumps(noted) + "\n")
            raise

    def _lock(self) -> FileLock:
        # A soft lock, which is just a file, would outlive a killed run.
        return FileLock(self._lock_file, blocking=False, fallback_to_soft=False, preserve_lock_file=True)

    def files(self) -> list[Path]:
        """Those that make up the run."""
        return [*(self.path / name for name in _MARKS), self.last, self.best, *self.checkpoints.glob("*")]

    def checkpoint_files(self) -> list[Path]:
        """The newest first."""
        return [path for _, path in sorted(self._saved().items(), reverse=True)]

    def has_checkpoints(self) -> bool:
        return bool(self._saved())

    def read_metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl, or none if it is absent or damaged."""
        try:
            rows = [json.loads(line) for line in self.metrics.read_text().splitlines()]
        except (OSError, ValueError):
            return []
        return [row for row in rows if isinstance(row, dict) and isinstance(row.get("epoch"), int)]

    def last_epoch(self) -> int:
        return max((row["epoch"] for row in self.read_metrics()), default=0)

    def holder(self) -> str:
        """The launch that holds the folder. A host that finds its own there shares the folder."""
        try:
            return self._holder_file.read_text()
        except OSError:
            return ""

    def newest_checkpoint(self) -> Checkpoint | None:
        """The newest that is whole."""
        for path in self.checkpoint_files():
            try:
                return Checkpoint.from_bytes(path.read_bytes(), path)
            except DamagedCheckpoint as error:
                log.warning("%s is damaged (%s). Trying the checkpoint before it.", path, error)
        return None

    def check_unused(self) -> None:
        """A fresh start must not replace another run's work."""
        if self.has_checkpoints() or self.last.exists() or self.best.exists():
            raise UserError(
                f"{self.path} holds a run but no whole checkpoint to continue it from. Use another --save-dir; "
                "--resume FILE --start-epoch N starts there from one of this folder's model files."
            )

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, and only then drop all but the one before it."""
        number = checkpoint.position.saves
        with atomic_write(self.checkpoints / f"state-{number:06}.safetensors") as file:
            file.write(checkpoint.to_bytes())
        for other, path in self._saved().items():
            if other not in (number, number - 1):
                remove(path)

    def publish(self, checkpoint: Checkpoint, copies: ModelCopies) -> None:
        """Bring the model files and metrics up to a saved checkpoint. A restart repeats this if it was cut short."""
        position = checkpoint.position
        lines = "".join(json.dumps(row) + "\n" for row in position.metrics)
        if lines.encode() == (self.metrics.read_bytes() if self.metrics.exists() else b""):
            return
        if position.metrics and position.metrics[-1]["step"] == position.step:
            model_file = checkpoint.model_file()
            for path in self._model_paths(checkpoint, copies):
                write_bytes(path, model_file)
        write_text(self.metrics, lines)  # last: it marks the rest as done

    def _model_paths(self, checkpoint: Checkpoint, copies: ModelCopies) -> Iterator[Path]:
        position = checkpoint.position
        epoch = position.metrics[-1]["epoch"]
        yield self.last
        if position.best() is position.metrics[-1]:
            yield self.best
        if epoch % copies.interval == 0 and copies.epochs_dir:
            # Several runs may use that folder, and one may even have started from another's file in it.
            yield Path(copies.epochs_dir).expanduser() / f"epoch-{epoch:04}-{position.run_id[:8]}.safetensors"
        elif epoch % copies.interval == 0:
            yield self.checkpoints / f"epoch-{epoch:04}.safetensors"
        identity = checkpoint.run.identity
        if copies.final_file and (
            epoch == identity["num_epochs"] or position.is_out_of_patience(identity.get("patience"))
        ):
            yield copies.final_file

    def _saved(self) -> dict[int, Path]:
        paths = self.checkpoints.glob("state-*")
        return {int(match[1]): path for path in paths if (match := _CHECKPOINT_NAME.fullmatch(path.name))}


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP_RECORD).is_file()


def record_winner(folder: Path, runs: Iterable[Path]) -> None:
    """Only the names are kept, so that the folder can be moved."""
    write_text(folder / WINNER_RECORD, json.dumps({"runs": [run.name for run in runs]}, indent=2) + "\n")


def winning_runs(folder: Path) -> list[Path]:
    try:
        names = json.loads((folder / WINNER_RECORD).read_bytes())["runs"]
        if isinstance(names, list) and names and all(Path(name).name == name for name in names):
            return [folder / name for name in names]
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise UserError(
        f"The sweep in {folder} has no {WINNER_RECORD} that lists its winner's runs. Run the same sweep command again, "
        "which trains only the unfinished trials, or give one of its run folders."
    )


def needs_one_model(name: object, count: int, teacher_flags: str) -> UserError:
    return UserError(
        f"{name} is an ensemble of {count} models, and this command needs one model file. Give one of the members, or "
        f"distil the ensemble into one model: imgclsmob-tp train --config distil {teacher_flags}, with your data "
        "flags. That run validates on images that no member has trained on, so after folds it needs --val-data."
    )
