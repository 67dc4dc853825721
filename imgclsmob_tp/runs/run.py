"""A run that is about to start or go on."""

from dataclasses import dataclass
from pathlib import Path

from imgclsmob_tp.data.splits.opened_data import OpenedData
from imgclsmob_tp.runs.planning.plan import Plan
from imgclsmob_tp.runs.storage.checkpoint import Checkpoint
from imgclsmob_tp.runs.storage.position import Position
from imgclsmob_tp.runs.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    plan: Plan
    position: Position
    folder: RunFolder
    writes: bool  # of the hosts that share a folder, one writes it
    checkpoint: Checkpoint | None  # the one that this start continues from
    data: OpenedData | None  # None beside a user's own DataFlow

    @property
    def log_path(self) -> Path:
        path = self.folder.path / (self.plan.settings.logging_file_name or "train.log")
        return path if self.writes else path.with_stem(f"{path.stem}.rank{self.plan.lanes.rank}")

    @property
    def finished(self) -> bool:
        settings = self.plan.settings
        return self.position.closed_epochs >= settings.num_epochs or self.position.is_out_of_patience(settings.patience)
