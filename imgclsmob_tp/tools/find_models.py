"""`models`: the rows of the catalog that pass some filters."""

from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from model_zoo import list_models
from model_zoo.listing import Row, describe_models
from model_zoo.weights.licences import is_permissive

SORT_COLUMNS = {"name": "name", "params": "params", "macs": "macs", "error": "top1_error", "licence": "licence"}


def find_models(
    pattern: str = "",
    *,
    tags: bool = False,
    max_params: float | None = None,
    max_macs: float | None = None,
    max_error: float | None = None,
    licence: str = "",
    sort: str | None = None,
) -> list[Row]:
    """A dict for each network whose name matches, or with `tags` for each of its published files.

    A model whose figure is unknown passes no limit on that figure.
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
    if sort:
        rows.sort(key=lambda row: (row[SORT_COLUMNS[sort]] is None, row[SORT_COLUMNS[sort]]))
    return rows


def _has_licence(row: Row, wanted: str) -> bool:
    licence = (row["licence"] or "").lower()
    return is_permissive(licence) if wanted == "permissive" else wanted in licence
