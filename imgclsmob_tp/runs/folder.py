"""A run folder's files, and the order in which they are safely written."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.files import is_run_config, read_settings, run_settings_text
from imgclsmob_tp.runs.checkpoint import Checkpoint, DamagedCheckpoint
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.files import PARTIAL_FILES, atomic_write, write_bytes, write_text
from imgclsmob_tp.runtime.logs import log
from model_zoo.weights.model_file import model_file_bytes

_CHECKPOINT_NAME = re.compile(r"state-(\d+)\.safetensors")


class FolderInUse(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Another process is training in {path}. Stop it, or use another --save-dir or --attempt.")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.last = self.path / "last.safetensors"
        self.best = self.path / "best.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self._lock = self.path / ".lock"

    def best_model(self) -> Path:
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

    def write_settings(self, settings: dict[str, Any]) -> None:
        write_text(self.config, run_settings_text(settings))

    @contextmanager
    def locked(self, launch_id: str) -> Iterator[None]:
        """Hold the folder for this process. The kernel lets go even after kill -9."""
        lock = self._lock
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = lock.open("a")
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --save-dir.") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise FolderInUse(self.path) from None
                log.warning("%s cannot be locked (%s). Never start two runs in it.", self.path, error.strerror)
            for partial in (*self.path.glob(PARTIAL_FILES), *self.checkpoints.glob(PARTIAL_FILES)):
                partial.unlink()
            file.truncate(0)
            os.write(file.fileno(), launch_id.encode())
            os.fsync(file.fileno())
            try:
                yield
            finally:
                if made and list(self.path.iterdir()) == [lock]:
                    lock.unlink()  # the run was refused before it wrote anything
                    for folder in made:
                        with suppress(OSError):
                            folder.rmdir()

    def is_in_use(self) -> bool:
        try:
            with self._lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EAGAIN, errno.EACCES)
        return False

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
        """The launch that last locked the folder. A host that finds its own there shares the folder."""
        try:
            return self._lock.read_text()
        except OSError:
            return ""

    def newest_checkpoint(self) -> Checkpoint | None:
        """The newest that is whole."""
        for _, path in sorted(self._saved().items(), reverse=True):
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
                path.unlink()

    def publish(self, checkpoint: Checkpoint, config: Config) -> None:
        """Bring the model files and metrics up to a saved checkpoint. A restart repeats this if it was cut short."""
        position = checkpoint.position
        lines = "".join(json.dumps(row) + "\n" for row in position.metrics)
        if lines.encode() == (self.metrics.read_bytes() if self.metrics.exists() else b""):
            return
        if position.metrics and (row := position.metrics[-1])["step"] == position.step:
            scores = {key: row[key] for key in ("epoch", "step", "val_error_top1", "val_error_top5")}
            info = replace(checkpoint.info, training={**checkpoint.info.training, **scores})
            for path in self._model_paths(checkpoint, config):
                write_bytes(path, model_file_bytes(info, checkpoint.validated_weights))
        write_text(self.metrics, lines)  # last: it marks the rest as done

    def _model_paths(self, checkpoint: Checkpoint, config: Config) -> Iterator[Path]:
        position = checkpoint.position
        epoch = position.metrics[-1]["epoch"]
        yield self.last
        if position.best() is position.metrics[-1]:
            yield self.best
        if epoch % config.save_interval == 0 and config.epochs_dir:
            # Several runs may use that folder, and one may even have started from another's file in it.
            yield Path(config.epochs_dir).expanduser() / f"epoch-{epoch:04}-{position.run_id[:8]}.safetensors"
        elif epoch % config.save_interval == 0:
            yield self.checkpoints / f"epoch-{epoch:04}.safetensors"
        if config.final_dir and epoch == checkpoint.record.identity["num_epochs"]:
            yield Path(config.final_dir).expanduser() / "final.safetensors"

    def _saved(self) -> dict[int, Path]:
        paths = self.checkpoints.glob("state-*")
        return {int(match[1]): path for path in paths if (match := _CHECKPOINT_NAME.fullmatch(path.name))}
