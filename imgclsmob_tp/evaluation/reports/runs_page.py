"""A table of runs with their curves overlaid: as a page, and in a notebook."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.evaluation.reports.pages import render_page, write_page
from imgclsmob_tp.evaluation.reports.plots import MOST_LINES, epoch_curves
from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.evaluation.reports.run_table import RunTable
from imgclsmob_tp.evaluation.run_summary import RunSummary


def write_runs_report(path: Path, table: RunTable) -> None:
    write_page(path, "runs.html", **_page_values(table))


def notebook_html(table: RunTable) -> str:
    """In a frame, so that the page's styles stay out of the notebook's."""
    page = render_page("runs.html", **_page_values(table))
    height = min(900, 500 + 30 * len(table.experiments))
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: {height}px; border: 0"></iframe>'


def _page_values(table: RunTable) -> dict[str, Any]:
    titles = {key: f"Validation {title_and_format(key)[0]}" for key in table.best_keys}
    titles |= {"val_loss": "Validation loss", "train_loss": "Training loss", "lr": "Learning rate"}
    # An experiment has one colour. Those past the first few are grey, and lie beneath them.
    drawn = [(row, run) for row, each in enumerate(table.experiments) for run in each.runs][::-1]
    histories = [run.position.metrics for _, run in drawn]
    parents = {run.folder.path.parent for run in table.runs}
    parent = os.path.commonpath(parents) if len({each.is_absolute() for each in parents}) == 1 else ""

    def columns(cells: list[str]) -> dict[str, Any]:
        """The figures come straight after the folder, so that long settings cannot push them off the screen."""
        end = len(cells) - len(table.figures)
        folder = cells[0].removeprefix(f"{parent}/") if parent else cells[0]
        return {"folder": folder, "figures": cells[end:], "texts": cells[1:end]}

    return {
        "count": len(table.runs),
        "parent": parent,
        "header": columns(table.header()),
        "rows": list(map(columns, table.rows())),
        "notes": table.notes(),
        "curves": [curves for key, title in titles.items() if (curves := epoch_curves(title, histories, key))],
        "lines": [(min(row, MOST_LINES - 1), str(run.folder.path)) for row, run in drawn],
        "last_colour": MOST_LINES - 1,
    }


class RunList(list[dict[str, Any]]):
    """A dict for each run, as `runs --json` writes them. A notebook shows their table and curves."""

    def __init__(self, table: RunTable) -> None:
        super().__init__(
            run.to_json() | {"row": row} for row, each in enumerate(table.experiments) for run in each.runs
        )
        self._table = table

    def _repr_html_(self) -> str:
        return notebook_html(self._table)


@dataclass(frozen=True)
class TrainResult:
    """The run folder, and the lines of its metrics.jsonl. A notebook shows the best figures and the curves."""

    folder: Path
    metrics: list[dict[str, Any]]

    def _repr_html_(self) -> str | None:
        is_kept = (self.folder / "config.yaml").exists()  # a run on fake data is not
        return notebook_html(RunTable([RunSummary.read(self.folder)])) if is_kept else None
