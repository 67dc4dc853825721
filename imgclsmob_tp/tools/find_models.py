"""`models`: the rows of the catalog that pass some filters."""

import statistics
import timeit
from contextlib import closing
from dataclasses import replace

from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo import list_models
from model_zoo.listing import Row, describe_models
from model_zoo.weights.licences import is_permissive

SORT_COLUMNS = {"name": "name", "params": "params", "macs": "macs", "error": "top1_error", "licence": "licence"}
SORT_COLUMNS |= {"size": "megabytes", "time": "milliseconds"}
_MOST_TIMED = 30  # each takes seconds to build
_COPIES_OF_WEIGHTS = 4  # while a network is folded and handed to TensorFlow
_WARM_UPS, _CALLS = 3, 15


def find_models(
    pattern: str = "",
    *,
    tags: bool = False,
    max_params: float | None = None,
    max_macs: float | None = None,
    max_error: float | None = None,
    licence: str = "",
    sort: str | None = None,
    time: bool = False,
) -> list[Row]:
    """A dict for each network whose name matches, or with `tags` for each of its published files.

    A model whose figure is unknown passes no limit on that figure. `time`, or sorting by it, adds the
    `milliseconds` that this machine's CPU takes for one image.
    """
    if sort and sort not in SORT_COLUMNS:
        raise UserError(f"sort must be one of {', '.join(SORT_COLUMNS)}, not {sort!r}.")
    named = describe_models(pattern, each_tag=tags or "." in pattern)
    if not named:
        raise UserError(f"No model matches {pattern!r}.{did_you_mean(pattern, list_models())}")
    rows = [row for row in named if _has_licence(row, licence.lower())]
    for column, limit in {"params": max_params, "macs": max_macs, "top1_error": max_error}.items():
        if limit is not None:
            rows = [row for row in rows if row[column] is not None and row[column] <= limit]
    if not rows:
        raise UserError(f"None of the {len(named):,} models passes these filters. Loosen one.")
    if time or sort == "time":
        _check_timeable(rows)
        rows = [row | {"milliseconds": _milliseconds(row)} for row in rows]
    if sort:
        rows.sort(key=lambda row: (row[SORT_COLUMNS[sort]] is None, row[SORT_COLUMNS[sort]]))
    return rows


def _check_timeable(rows: list[Row]) -> None:
    if len(rows) > _MOST_TIMED:
        raise UserError(f"--time takes up to {_MOST_TIMED} models, not {len(rows):,}. Add a pattern or --max-params.")
    most = machine.memory_bytes() // (4 * _COPIES_OF_WEIGHTS)
    if (largest := max(rows, key=lambda row: row["params"]))["params"] > most:
        raise UserError(f"{largest['name']} is too large to time on this machine. Add --max-params {most // 10**6}M.")


def _milliseconds(row: Row) -> float:
    """The median for one image, run as `predict` runs it. Random weights take as long as trained ones."""
    load_tensorflow()
    import numpy as np

    from imgclsmob_tp.models.model import Model
    from imgclsmob_tp.models.towers import Towers, folded
    from imgclsmob_tp.runtime.devices import Devices
    from model_zoo.weights.source import WeightSource

    source, size = WeightSource.untrained(row["name"].partition(".")[0]), (row["input_size"],) * 2
    source = replace(source, info=replace(source.info, preprocessing=replace(source.info.preprocessing, size=size)))
    image = np.zeros((1, *size, 3), np.uint8)
    with closing(Towers(folded(Model.of(source)), Devices.choose("cpu", 0), "float32", True)) as towers:
        seconds = timeit.repeat(lambda: towers([image]), number=1, repeat=_WARM_UPS + _CALLS)
    return round(1000 * statistics.median(seconds[_WARM_UPS:]), 1)


def _has_licence(row: Row, wanted: str) -> bool:
    licence = (row["licence"] or "").lower()
    return is_permissive(licence) if wanted == "permissive" else wanted in licence
