"""Parts that the data itself names: by a column, and whether they share files or groups."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from imgclsmob_tp.data.labels.texts import is_missing
from imgclsmob_tp.data.part_names import TRAIN, VAL, part_named
from imgclsmob_tp.data.source import SPLIT, SUBJECTS, Source
from imgclsmob_tp.data.splits.groups import canonical
from imgclsmob_tp.data.tables.columns import TRUTH
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.logs import log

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


def check_groups_apart(first: Source, second: Source) -> None:
    """Parts that were given, and not split here, must still keep what --group-column promises."""
    ours, theirs = _asked_groups(first), _asked_groups(second)
    if shared := sorted(ours[name] for name in ours.keys() & theirs.keys()):
        raise UserError(
            f"{first.name} and {second.name} share {len(shared):,} of the groups of --group-column: "
            f"{first_few(shared)}. Move each group into one part, or leave out --group-column."
        )


def check_test_part(test: Source, others: Mapping[str, Source], is_named: bool) -> None:
    """Refuse a test part whose score would mean nothing."""
    origins = set(test.origins())
    for part, other in others.items():
        if other.is_indexed:
            shared = len(origins.intersection(other.origins()))
        else:  # unread remote shards are known only as a whole
            shared = len(origins) * (other.fingerprint() == test.fingerprint())
        if shared:
            problem = f"{shared:,} of the {len(test):,} files of {test.name} are in the {part} part too"
            if shared == len(origins) or (part == VAL and not is_named):
                raise UserError(f"{problem}. A test needs images of its own.")
            log.warning("%s.", problem)
        check_groups_apart(other, test)
    # Published test sets whose labels are secret often give every image the first class, or none.
    counts = test.class_counts()
    if not is_named and counts is not None and np.count_nonzero(counts) < max(1, test.targets.first.least_classes):
        raise UserError(f"all images of {test.name} have the same label. If that is right, name it with --test-data.")


def _asked_groups(source: Source) -> dict[str, str]:
    """Their names, by the spelling that they are compared in."""
    if not (source.details.grouping and source.details.grouping.is_asked):
        return {}
    column = source.details.columns[SUBJECTS]
    names = (column.texts[code] for code in np.unique(column.codes).tolist())
    return {canonical(name): name for name in names if name}
