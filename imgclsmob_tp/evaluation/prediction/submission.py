"""`predict --submission`: the answers under the ids, the order and the columns of a competition's sample file."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.source import Labels, Strings
from imgclsmob_tp.data.tables.columns import is_bookkeeping
from imgclsmob_tp.data.tables.listing import clean_path
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.table import HEAD_ROWS, as_text, outermost
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.positive_class import with_likely_positive
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import disown, protect, text_output
from imgclsmob_tp.targets.submission_columns import Subject, SubmissionColumns, subjects_of

DEFAULT_SUBMISSION = Path("submission.csv")

_JOINT = re.compile(r"[\W_]+")  # between an image's name and a target's, as in ID1__weight
_ROW_COUNT = re.compile(r"|Unnamed: [0-9]+")  # the titles that pandas gives it
_LONGEST_JOINT = 4
_MOST_PARTS = 4  # of a path that serves as an id
_SEVERAL = -1  # in place of an image's index, for a name that more than one image has


class Submission:
    """All that can be wrong with the sample is refused before the model runs."""

    def __init__(self, sample: Path, images: FileSource, model: Model, asks_positive: bool) -> None:
        protect(sample)
        self._sample, self._targets = sample, with_likely_positive(model).targets
        ids = _Ids(images, subjects_of(self._targets))
        self._table = table = _read(sample, ids)
        found, kept = _match_rows(sample, table, ids)
        wanted, self._image_of_row = np.unique([image for image, _ in found], return_inverse=True)
        if model.record.pooling:  # an image that the sample lacks may still tell of its case
            wanted, self._image_of_row = np.arange(len(images)), wanted[self._image_of_row]
        if len(wanted) < len(images):
            log.info("The submission leaves out %s that %s lacks.", counted(len(images) - len(wanted), "image"), sample)
        paths = Strings(map(images.key, wanted.tolist()))
        self.images = FileSource(images.name, Path(), paths, Labels.none(len(paths)))
        self.images.details = Subset(images, wanted, images.name).details
        places = {title: place for place, title in enumerate(table.header) if place not in kept}
        self._places = {title: at for title, at in places.items() if not _has_notes(table, at, ids)} or places
        self._subject_of_row = [subject for _, subject in found]
        examples: dict[Subject | None, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for row, subject in zip(table.rows, self._subject_of_row, strict=True):
            for title, place in self._places.items():
                examples[subject][title].add(row[place])
        columns = SubmissionColumns(self._targets, str(sample), model.record.label_separator or " ", asks_positive)
        self._fills = {subject: columns.fills(cells, subject) for subject, cells in examples.items()}

    @contextmanager
    def writing(self, path: Path) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
        """Gives a function that takes the indices and the logits of some of `images`."""
        answers: dict[Subject | None, dict[int, Sequence[str]]] = {subject: {} for subject in self._fills}

        def add(indices: np.ndarray, logits: np.ndarray) -> None:
            parts = self._targets.split(logits.astype(np.float64))
            for subject, fills in self._fills.items():
                filled = {title: cells for fill in fills for title, cells in fill(parts).items()}
                by_image = zip(*map(filled.__getitem__, self._places), strict=True)
                answers[subject].update(zip(indices.tolist(), by_image, strict=True))

        yield add
        missing, table = 0, self._table
        with text_output(path) as file:
            # The competition's program must find its own ids and labels, so no cell is escaped for a spreadsheet.
            writer = csv.writer(file, delimiter=table.delimiter, lineterminator="\n")
            writer.writerow(table.header)
            for row, image, subject in zip(table.rows, self._image_of_row.tolist(), self._subject_of_row, strict=True):
                answered = dict(zip(self._places.values(), answers[subject].get(image, ()), strict=False))
                writer.writerow(answered.get(place, cell) for place, cell in enumerate(row))
                missing += not answered
        if path is DEFAULT_SUBMISSION:  # nobody has named this file, so a later submission keeps a copy of it
            disown(path)
        if missing:
            log.warning(
                "%s rows of %s have no prediction, and keep the values of %s.", f"{missing:,}", path, self._sample
            )


class _Sample(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    delimiter: str


class _Ids:
    """What a sample's cells name: an image, or an image together with a target or a class."""

    def __init__(self, images: FileSource, subjects: Mapping[str, Subject]) -> None:
        self.images, self.subjects, self._names = images, subjects, _names_of(images)

    def find(self, cell: str) -> tuple[int, Subject | None] | None:
        if (key := clean_path(cell)) in self._names:
            return self._names[key], None
        # A name may end in the joint's own sign, or start with it, so each cut within a joint is tried.
        for joint in _JOINT.finditer(key):
            for start, end in combinations(
                range(joint.start(), min(joint.end(), joint.start() + _LONGEST_JOINT) + 1), 2
            ):
                for image, name in ((key[:start], key[end:]), (key[end:], key[:start])):
                    if image in self._names and name in self.subjects:
                        return self._names[image], self.subjects[name]
        return None

    def exists_as_written(self, cell: str) -> bool:
        return self.find(cell) is not None

    can_be_found = exists_as_written

    def ends_a_path(self, cell: str) -> bool:
        return False


def _read(sample: Path, ids: _Ids) -> _Sample:
    """Without the columns that saving it has added: an empty one at the end, or pandas' count of the rows."""
    with open_table(sample, Columns(has_labels=False), ids) as table:
        header = list(table.header) if table.has_header and not table.is_pair else []
        rows = [list(map(as_text, cells)) for _, cells in table.rows(range(len(header)))] if header else []
    columns = list(zip(*rows, strict=True))
    counting = tuple(map(str, range(len(rows))))
    is_added = [
        not (title or any(cells)) or (bool(_ROW_COUNT.fullmatch(title)) and cells == counting and len(header) > 2)
        for title, cells in zip(header, columns, strict=False)
    ]
    kept = [place for place, added in enumerate(is_added) if not added]
    if len(kept) < 2 or len({header[place] for place in kept}) < len(kept):
        raise UserError(
            f"{sample} must have a header of two or more different names, and then a row for each image. "
            "Give the competition's sample as it came."
        )
    delimiter = table.delimiter.strip(" ") or ","
    return _Sample([header[place] for place in kept], [[row[place] for place in kept] for row in rows], delimiter)


def _has_notes(table: _Sample, place: int, ids: _Ids) -> bool:
    """Whether a column, such as Kaggle's `Usage`, takes no answer and stays as it is."""
    title = table.header[place]
    if not is_bookkeeping(title) or title in ids.subjects:
        return False
    return not any(row[place] in ids.subjects or row[place][:1].isdigit() for row in table.rows)


def _match_rows(sample: Path, table: _Sample, ids: _Ids) -> tuple[list[tuple[int, Subject | None]], list[int]]:
    """Each row's image and subject, and the columns that say so."""
    header, rows, images = table.header, table.rows, ids.images
    probes = rows[:: -(-len(rows) // HEAD_ROWS)]
    # A column of placeholders, such as 0, may name an image too, but always the same one.
    place = max(outermost(range(len(header))), key=lambda at: len({ids.find(row[at]) for row in probes} - {None}))
    found = [ids.find(row[place]) for row in rows]
    if missing := [row[place] for row, each in zip(rows, found, strict=True) if each is None]:
        raise UserError(
            f"{images.name} has no image for {len(missing):,} of the {len(rows):,} rows of {sample}: "
            f"{first_few(map(repr, missing))}. The column {header[place]!r} must have the images' names, such as "
            f"{PurePath(images.key(0)).name} with or without its extension, and may join each to one of "
            f"{printable(first_few(ids.subjects))}. Give the folder of the test images, and a model for this sample."
        )
    matches = [each for each in found if each]
    if doubtful := [row[place] for row, (image, _) in zip(rows, matches, strict=True) if image == _SEVERAL]:
        raise UserError(
            f"Several images of {images.name} are called {printable(first_few(doubtful))}, so {sample} could mean "
            "either. Give only the folder of the test images."
        )
    if len(header) > 2 and len({image for image, _ in matches}) < len(rows):
        for other in outermost(range(len(header))):  # a column of its own may say what each row is about
            names = [row[other] for row in rows]
            if other != place and len(set(names)) > 1 and ids.subjects.keys() >= set(names):
                return [(image, ids.subjects[name]) for (image, _), name in zip(matches, names, strict=True)], [
                    place,
                    other,
                ]
    return matches, [place]


def _names_of(images: FileSource) -> Mapping[str, int]:
    """Every end of an image's path, with and without the extension."""
    names: dict[str, int] = {}
    for index in range(len(images)):
        path = images.path(index).absolute()
        for parts in (path.parts[1:], (*path.parts[1:-1], path.stem)):
            for name in ("/".join(parts[start:]) for start in range(len(parts))[-_MOST_PARTS:]):
                names[name] = index if names.get(name, index) == index else _SEVERAL
    return names
