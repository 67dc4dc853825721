"""The commands as functions. Each gives what its `--json` writes, and loads TensorFlow only if it needs it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.pack_settings import PackSettings
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.doctor.api import examine
from imgclsmob_tp.evaluation.reports.runs_page import RunList
from imgclsmob_tp.runtime.outputs import guarded, optional_path
from imgclsmob_tp.web.labelling import api as labelling_page
from imgclsmob_tp.workflows import listing
from imgclsmob_tp.workflows.audit import api as auditing
from imgclsmob_tp.workflows.calibrate import api as calibrating
from imgclsmob_tp.workflows.data_sets import api as data_sets
from imgclsmob_tp.workflows.export import api as exporting
from imgclsmob_tp.workflows.labelling import api as labelling
from imgclsmob_tp.workflows.probe import api as probing
from imgclsmob_tp.workflows.sweeps import api as sweeping
from imgclsmob_tp.workflows.sweeps.outcome import SweepResult
from imgclsmob_tp.workflows.sweeps.space import Space

File = str | os.PathLike[str]


def export(
    config: Config,
    format: str,
    output: File,
    *,
    quantize: str | None = None,
    min_agreement: float | None = None,
    card: File | None = None,
) -> dict[str, Any]:
    """Write the model in one of the formats of `export --format`, and give the findings of its check."""
    path = Path(output).expanduser()
    return exporting.export(
        config, format, path, quantize=quantize, min_agreement=min_agreement, card=optional_path(card)
    )


def probe(config: Config) -> dict[str, Any]:
    """Fit a linear head to a pretrained network's features. Gives its validation figures and its run's `folder`."""
    return probing.probe(config)


def audit(config: Config, *, report: File | None = None, csv: File | None = None) -> dict[str, Any]:
    """Gives the `suspects` among the labels, the `duplicates` and the `outliers`, the likeliest first."""
    return auditing.audit(config, optional_path(report), optional_path(csv))


def label(
    config: Config, labels: File, *, next: int | None = None, port: int = 0, ignore_labels: bool = False
) -> dict[str, Any] | list[dict[str, Any]]:
    """Serve the labelling page until it is stopped, and give the counts and the `commands` that come next.

    With `next`, start no server, and give that many images to label: each one's `file` and its `suggested` label.
    """
    path = Path(labels).expanduser()
    if next is None:
        return labelling_page.label(config, path, port, ignore_labels)
    return labelling.next_images(config, path, next, ignore_labels)


def calibrate(config: Config, output: File) -> dict[str, Any]:
    """Write a model file with a temperature, thresholds and a gate for unknown images."""
    return calibrating.calibrate(config, Path(output).expanduser())


def list_runs(*folders: File, report: File | None = None, csv: File | None = None) -> RunList:
    """A dict for each run in or below those folders, or `runs`."""
    return listing.list_runs(list(map(Path, folders)), optional_path(report), optional_path(csv))


@guarded()
def sweep(
    config: Config, over: Mapping[str, str | Iterable[Any]], *, trials: int | None = None, recipe: File | None = None
) -> SweepResult:
    """`over` has a list of values for each setting, or a range such as "0.001:0.1:log". `recipe` is as --config."""
    file = find_config(Path(recipe)) if recipe else None
    return sweeping.sweep(config.given(), file, Space.read(over.items()), trials)


def check(config: Config, *, sheet: File | None = None) -> dict[str, Any]:
    """Read every image of a data set, and give the findings. Training would fail if there are `failures`."""
    return data_sets.check(config, optional_path(sheet))


def pack(
    config: Config,
    output: File,
    *,
    format: str | None = None,
    encoding: str | None = None,
    short_side: int | None = None,
    quality: int | None = None,
    shard_size: int | None = None,
    seed: int | None = None,
    part: str = "0/1",
) -> dict[str, Any]:
    """Write a data set as shuffled shards, and give their counts. The keywords are the command's flags."""
    own = {"format": format, "encoding": encoding, "short_side": short_side, "quality": quality}
    settings = PackSettings.checked(own | {"shard_size": shard_size, "seed": seed})
    return data_sets.pack(config, Path(output).expanduser(), settings, part)


@guarded()
def run_doctor(config: Config | None = None) -> dict[str, Any]:
    """Check and time this machine. The report's `faults` are empty if it is sound, and `flags` are those to use."""
    return examine(config or Config())
