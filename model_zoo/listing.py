"""The facts of all built-in models, from tables alone."""

import fnmatch
from typing import Any

from model_zoo import registry
from model_zoo.weights.table import Published, published_weights

Row = dict[str, Any]

_MOST_TAGS_SHOWN = 3
_BYTES_OF_A_WEIGHT = 4


def describe_models(pattern: str = "", each_tag: bool = False) -> list[Row]:
    """A row for each network and its default weights, or with `each_tag` for each published file.

    A pattern with `*` or `?` must match the whole name, and any other a part of it. Errors are fractions.
    """
    pattern = pattern.lower() if set(pattern) & set("*?[") else f"*{pattern.lower()}*"
    rows = []
    for name in registry.list_models():
        entry = registry.find(name)
        files = published_weights().get(entry.name, [])
        if each_tag:
            rows += [_row(f"{name}.{each.tag}", entry, [each]) for each in files]
        elif entry.family:
            rows.append(_row(name, entry, files))
    return [row for row in rows if fnmatch.fnmatchcase(row["name"], pattern)]


def _row(name: str, entry: registry.Entry, files: list[Published]) -> Row:
    first = files[0] if files else None
    side = first.preprocessing.size[0] if first else entry.input_size
    top1, top5 = (first.top1_error, first.top5_error) if first else (None, None)
    return {
        "name": name,
        "family": entry.family,
        "params": entry.params,
        "macs": entry.macs * side**2 // entry.input_size**2,
        "megabytes": (first and first.megabytes) or round(_BYTES_OF_A_WEIGHT * entry.params / 1e6, 1),
        "input_size": side,
        "classes": first.num_classes if first else entry.classes,
        "pretrained": bool(files),
        "tags": [each.tag for each in files],
        "licence": first and first.licence,
        "top1_error": top1 and round(top1 / 100, 6),
        "top5_error": top5 and round(top5 / 100, 6),
    }


def as_table(rows: list[Row], table_format: str = "simple") -> str:
    from tabulate import tabulate

    timed = ["time"] if "milliseconds" in rows[0] else []
    header = ("name", "parameters", "size", "MACs", *timed, "input", "classes", "top-1 error", "top-5 error", "licence")
    cells = [
        (
            row["name"],
            f"{row['params']:,}",
            f"{row['megabytes']:,.0f} MB",
            f"{row['macs'] / 1e6:,.0f} M",
            *(f"{row['milliseconds']:,.1f} ms" for _ in timed),
            row["input_size"],
            f"{row['classes']:,}" if row["classes"] else "none",
            *(f"{row[key]:.2%}" if row[key] else "" for key in ("top1_error", "top5_error")),
            row["licence"] or "",
            _some_tags(row["tags"]),
        )
        for row in rows
    ]
    alignment = ("left", *["right"] * (len(header) - 2), "left", "left")
    return tabulate(
        cells, (*header, "weights (default first)"), table_format, colalign=alignment, disable_numparse=True
    )


def _some_tags(tags: list[str]) -> str:
    return ", ".join(tags) if len(tags) <= _MOST_TAGS_SHOWN else f"{tags[0]} and {len(tags) - 1} more"
