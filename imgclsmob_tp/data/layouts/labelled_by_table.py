"""A table in or beside a part's folder that lists its images."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.layouts.manifest import check_labels_no_folders, fits, open_manifest
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.part_names import TEST, TRAIN
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.outputs import protect

_FEW_IMAGES = 10  # a trial may well have one image of each class


def find(place: Place) -> Iterator[Reading]:
    for table in [
        *place.tables,
        *(each for each in place.passed_over if place.has_image_folders and is_table_name(each.name)),
    ]:
        finder, is_named = place.finder(table), table in place.named_tables
        if is_named and not place.has_image_folders:
            # Why such a table does not fit must be said. A test.json that lists no images may be a run's own scores.
            protect(table if place.part != TEST or fits(table, place.options, finder) else None)
        elif not fits(table, place.options, finder):
            if place.has_image_folders:
                yield Reading(table, Claim.SHARED, partial(check_labels_no_folders, table, place.options, finder))
            continue
        if table in place.shared_tables:
            yield Reading(table, Claim.SHARED, partial(_rows_in_folder, table, place))
        elif table in place.tables:
            opener = partial(open_manifest, table, place.options, finder)
            check = partial(_refuse_ids_as_labels, table) if place.part == TRAIN and not is_named else None
            yield Reading(table, Claim.NAMED if is_named else Claim.LIKELY, opener, str(table), check)


def _refuse_ids_as_labels(table: Path, source: Source) -> Source:
    """CUB's images.txt gives each image a number, and its classes are the folders."""
    counts = source.class_counts()
    if len(source) <= _FEW_IMAGES or counts is None or counts.max() > 1 or source.details.has_raw_labels:
        return source
    folders = {Path(origin).parent for origin in source.origins()}
    parents = {folder.parent for folder in folders}
    by_folders = [os.path.relpath(*parents)] if len(folders) > 1 and len(parents) == 1 else []
    raise Undecided(
        f"{table} gives each image a label of its own, so those may be ids or captions. "
        "Name the table or the class folders with --train-data.",
        [{"train_data": spec} for spec in [*by_folders, str(table)]],
    )


def _rows_in_folder(table: Path, place: Place) -> Source | None:
    """The rows whose images lie in the part's folder. Those whose images are nowhere stay with training, to be said."""
    assert place.folder is not None
    source = open_manifest(table, place.options, place.finder(table))
    prefix = f"{os.path.normpath(place.folder.absolute())}/"
    paths = [os.path.normpath(source.path(index)) for index in range(len(source))]
    is_inside = np.array([path.startswith(prefix) for path in paths])
    if not is_inside.any():
        return None
    if place.part == TRAIN:
        for index in np.flatnonzero(~is_inside):
            is_inside[index] = not os.path.lexists(paths[index])
    name = f"{source.name} (the rows in {place.folder.name}/)"
    return source if is_inside.all() else Subset(source, np.flatnonzero(is_inside), name)
