"""Weights & Biases, as its own variables and login set it up."""

import os
from collections.abc import Sequence
from contextlib import suppress

import wandb

from imgclsmob_tp.evaluation.run_summary import FINISHED
from imgclsmob_tp.formats.position import Row
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.training.trackers.base import PROJECT, TrackedRun, Tracker, numbers_in


class WandbTracker(Tracker):
    def __init__(self, run: TrackedRun) -> None:
        self._files = run.files
        settings = wandb.setup().settings
        is_offline = settings.mode in ("offline", "dryrun", "disabled")
        # A prompt would wait unseen behind the progress bar. `login` is also false beside a notebook's open run.
        if not is_offline and wandb.run is None and not wandb.login(prompt=False):
            raise PermissionError("There is no API key. Run `wandb login`, or set WANDB_MODE=offline")
        self._run = wandb.init(
            id=run.key,
            name=run.folder.path.name,
            project=settings.project or PROJECT,
            dir=os.environ.get("WANDB_DIR") or run.folder.path,
            resume=None if is_offline else "allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True),
        )
        self._run.config.update(run.settings, allow_val_change=True)
        # Offline, each start writes a file of its own, and no server can say what the earlier ones hold.
        self._offline_mark = run.folder.path / f".wandb-{run.key}" if settings.mode == "offline" else None
        self._next_epoch = self._run.step
        if self._offline_mark:
            with suppress(OSError, ValueError):
                self._next_epoch = int(self._offline_mark.read_text())

    def send(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row["epoch"] >= self._next_epoch:
                self._run.log(numbers_in(row), step=row["epoch"], commit=True)
                self._next_epoch = row["epoch"] + 1
                if self._offline_mark:
                    write_text(self._offline_mark, str(self._next_epoch))

    def end(self, status: str, figures: dict[str, float]) -> None:
        self._run.summary.update(figures | {"status": status})
        if status == FINISHED:
            model = wandb.Artifact(f"model-{self._run.id}", "model")
            for path in self._files():
                model.add_file(str(path))
            self._run.log_artifact(model)
        self._run.finish(exit_code=0 if status == FINISHED else 1)
