"""The record of the runs that won a sweep, by which the sweep's folder stands for a model."""

import json
from collections.abc import Iterable
from pathlib import Path

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import write_text

SWEEP_RECORD, WINNER_RECORD = "sweep.json", "winner.json"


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
