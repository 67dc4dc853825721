"""Runs side by side. Those that repeat one experiment are one row."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.evaluation.run_summary import FINISHED, RunSummary
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import formatted, printable
from imgclsmob_tp.runtime.outputs import csv_output
from model_zoo.weights.model_file import read_info

REPEATING = ("seed", "fold", "attempt")  # runs that differ only in these repeat one experiment

_INPUTS = (
    *("data_dir", "train_data", "val_data", "resume", "teacher", "unlabelled"),
    *("classes", "image_column", "label_column", "image_root"),
)
SHAPING = tuple(name for name, setting in SETTINGS.items() if setting.shapes_result or name in _INPUTS)
_COMPARED = tuple(name for name in (*SHAPING, "lanes") if name not in REPEATING)
_FIRST_COLUMNS = ("command", "model", "data_dir", "train_data", "lr")
_MOST_COLUMNS = 6  # of settings, for a person to read
_TEST = "test_"  # before a key of metrics.jsonl: the same figure on the test part


@dataclass(frozen=True)
class Experiment:
    runs: list[RunSummary]

    @cached_property
    def counted(self) -> list[RunSummary]:
        """Those behind its figures. A run that is half done would drag the mean of the finished ones."""
        scored = [run for run in self.runs if run.best]
        return [run for run in scored if run.status == FINISHED] or scored

    @property
    def name(self) -> str:
        return str(self.runs[0].folder.path) + (f" and {len(self.runs) - 1} more" if len(self.runs) > 1 else "")

    @property
    def status(self) -> str:
        counts = Counter(run.status for run in self.runs)
        return ", ".join(f"{count} {status}" if len(self.runs) > 1 else status for status, count in counts.items())

    def setting(self, name: str) -> list[Any]:
        """Its distinct values. One that was worked out from the data may differ between folds."""
        if name == "command":
            return [self.runs[0].command]
        return list(dict.fromkeys(run.settings[name] for run in self.runs if name in run.settings))

    def figure(self, key: str) -> tuple[float | None, float | None]:
        """The mean, and the sample's standard deviation if there are two or more."""
        values = [value for run in self.counted if isinstance(value := _figure(run, key), int | float)]
        return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    def rank(self, key: str) -> tuple[float, float]:
        """Lower is better. Errors on few images often tie, and then the loss decides."""
        mean, loss = self.figure(key)[0], self.figure("val_loss")[0] or 0
        return math.inf if mean is None else mean if self.runs[0].position.best_is_lowest else -mean, loss

    def shown_figure(self, key: str) -> str:
        (mean, deviation), style = self.figure(key), ".3g" if key == "epoch" else _title_and_format(key)[1]
        if mean is None:
            return "-"
        spread = "" if deviation is None or key == "epoch" else f" ± {formatted(deviation, style)}"
        return formatted(mean, style) + spread


class RunTable:
    """The best experiment comes first, if all are ranked by one figure."""

    def __init__(self, runs: Sequence[RunSummary], with_test: bool = True) -> None:
        groups: dict[object, list[RunSummary]] = defaultdict(list)
        for run in runs:
            groups[_experiment_key(run)].append(run)
        self.runs, self.experiments = list(runs), [*map(Experiment, groups.values())]
        self.best_keys = list(dict.fromkeys(key for run in runs if run.best and (key := run.position.best_key)))
        if len(self.best_keys) == 1:
            self.experiments.sort(key=lambda each: each.rank(self.best_keys[0]))
        keys = dict.fromkeys(
            [*self.best_keys, "val_loss", *(_TEST + key for key in self.best_keys if with_test), "epoch"]
        )
        self.figures = [key for key in keys if any(_figure(run, key) is not None for run in runs)]
        names = dict.fromkeys((*_FIRST_COLUMNS, *_COMPARED))
        self.differing = [name for name in names if self._differs(name)]
        self._columns = self._telling_settings()

    def _differs(self, name: str) -> bool:
        return len({frozenset(values) for each in self.experiments if (values := each.setting(name))}) > 1

    def _telling_settings(self) -> list[str]:
        """Of too many, first those that tell rows apart which the earlier ones do not."""
        if len(self.differing) <= _MOST_COLUMNS:
            return self.differing
        telling, labels = [], [()] * len(self.experiments)
        for name in self.differing:
            longer: list[Any] = [
                (label, *each.setting(name)) for label, each in zip(labels, self.experiments, strict=True)
            ]
            if len(set(longer)) > len(set(labels)):
                telling.append(name)
                labels = longer
        return list(dict.fromkeys(telling + self.differing))[:_MOST_COLUMNS]

    def header(self) -> list[str]:
        titles = ["best epoch" if key == "epoch" else _title_and_format(key)[0] for key in self.figures]
        return ["folder", "status", *self._columns, *titles]

    def rows(self) -> list[list[str]]:
        return [
            [
                each.name,
                each.status,
                *(_shown(each.setting(name)) for name in self._columns),
                *map(each.shown_figure, self.figures),
            ]
            for each in self.experiments
        ]

    def notes(self) -> list[str]:
        notes = []
        if any(len(each.counted) > 1 for each in self.experiments):
            notes.append("± is the standard deviation over seeds and folds; of the finished runs, where a row has any.")
        if hidden := [name for name in self.differing if name not in self._columns]:
            notes.append(f"They also differ in {first_few(hidden, 8)}, which --csv lists.")
        images = {(run.settings.get("fold"), run.validated_on) for run in self.runs if run.validated_on}
        if len(images) > len({fold for fold, _ in images}):
            notes.append("Not all were validated on the same images, so their figures may not compare.")
        for key in self.best_keys:
            titles = {title_of_best(run) for run in self.runs if run.position.best_key == key}
            if titles != {title_and_format(key)[0]}:
                notes.append(f"The best epochs were chosen by {' and by '.join(sorted(titles))}.")
        return notes

    def __str__(self) -> str:
        header, *rows = ([*map(printable, row)] for row in (self.header(), *self.rows()))
        alignment = ["left"] * (len(header) - len(self.figures)) + ["right"] * len(self.figures)
        return "\n".join([tabulate(rows, header, colalign=alignment, disable_numparse=True), *self.notes()])

    def write_csv(self, path: Path) -> None:
        """The table's rows, with every setting that differs, and each figure's mean and deviation as numbers."""
        figures = [name for key in self.figures for name in (key, f"{key}_std")]
        with csv_output(path, ["folders", "status", "counted_runs", *self.differing, *figures]) as write:
            for each in self.experiments:
                folders = "|".join(str(run.folder.path) for run in each.runs)
                settings = [each.setting(name) for name in self.differing]
                cells = [values[0] if len(values) == 1 else "|".join(map(str, values)) for values in settings]
                numbers = [number for key in self.figures for number in each.figure(key)]
                write([folders, each.status, len(each.counted), *cells, *numbers])


def _experiment_key(run: RunSummary) -> object:
    # Folds have different images, so what is worked out from them, such as a pixel range, differs too.
    derived = (run.folder.derived_settings() or {}) if run.settings.get("fold") is not None else {}
    loose = derived.keys() & {"batch_size", "global_batch", "lr", "pixel_range"}
    return run.command, *(None if name in loose else run.settings.get(name) for name in _COMPARED)


def title_of_best(run: RunSummary) -> str:
    """Of the figure that picks the run's best epoch, with the positive class if it depends on that."""
    key = str(run.position.best_key)
    with suppress(UserError):
        return title_and_format(key, read_info(run.folder.best))[0]
    return title_and_format(key)[0]


def figure_in_test(run: RunSummary, key: str) -> float | None:
    """test.json has the figures of metrics.jsonl under the names that `eval` gives them."""
    target, _, name = key.rpartition("/")
    name, figures = name.removeprefix("val_"), run.test or {}
    figures = figures.get("targets", {}).get(target, {}) if target else figures
    return figures.get(f"{name.removeprefix('error_')}_error" if name.startswith("error_top") else name)


def _figure(run: RunSummary, key: str) -> float | None:
    return figure_in_test(run, key.removeprefix(_TEST)) if key.startswith(_TEST) else (run.best or {}).get(key)


def _title_and_format(key: str) -> tuple[str, str]:
    title, style = title_and_format(key.removeprefix(_TEST))
    return f"test {title}" if key.startswith(_TEST) else "val loss" if title == "loss" else title, style


def _shown(values: Sequence[Any]) -> str:
    texts = ["-" if value is None else f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    return " | ".join(texts) or "-"
