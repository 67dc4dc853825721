"""The parts that a table's column names."""

from __future__ import annotations

import numpy as np

from imgclsmob_tp.data.labels.texts import is_missing
from imgclsmob_tp.data.part_names import TRAIN, VAL, part_named
from imgclsmob_tp.data.source import SPLIT, Source
from imgclsmob_tp.data.tables.columns import TRUTH
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few

_YES_AND_NO = TRUTH | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}


def check_column(source: Source, role: str, name: str) -> None:
    """Refuse a source that lacks the column of --split-column or --group-column, or a value in it."""
    if role not in source.details.columns:
        header = source.details.header
        known = f"Its columns are {first_few(header, 12)}.{did_you_mean(name, header)}"
        remedy = known if header else "It takes a table with a header, or shards with a field of that name."
        raise UserError(f"{source.name} ({source.layout}) has no column {name!r} for --{role}-column. {remedy}")
    column = source.details.columns[role]
    gaps = [code for code, text in enumerate(column.texts) if not text or is_missing(text)]
    if len(rows := np.flatnonzero(np.isin(column.codes, gaps))):
        raise UserError(f"{source.locate(int(rows[0]))} has no value under {name!r}. Give it one, or remove it.")


def parts_by_column(source: Source, name: str) -> dict[str, Source]:
    """The parts that a column names. One of true and false, such as `is_valid`, marks the part in its own name."""
    check_column(source, SPLIT, name)
    column, marked = source.details.columns[SPLIT], part_named(name.lower().removeprefix("is"))
    parts = []
    for code, text in enumerate(column.texts):
        is_true = _YES_AND_NO.get(text.lower())
        if marked and is_true is not None:
            parts.append(marked if is_true else VAL if marked == TRAIN else TRAIN)
        elif part := part_named(text):
            parts.append(part)
        else:
            raise UserError(
                f"{source.locate(int(np.argmax(column.codes == code)))} has {text!r} under {name!r}. --split-column "
                "takes train, val and test; or true and false, under a name such as is_valid."
            )
    of_rows = np.array(parts)[column.codes]
    return {
        part: Subset(source, np.flatnonzero(of_rows == part), f"{source.name} ({part} rows)") for part in set(parts)
    }
