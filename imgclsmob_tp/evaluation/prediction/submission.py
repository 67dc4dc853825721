"""`predict --submission`: the answers under the ids, the order and the columns of a competition's sample file."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

import numpy as np

from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.limits import MAX_TABLE_BYTES
from imgclsmob_tp.data.source import Labels, Strings
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import disown, protect, text_output
from imgclsmob_tp.runtime.text import open_text
from imgclsmob_tp.targets.submission_columns import submission_columns

DEFAULT_SUBMISSION = Path("submission.csv")

_DELIMITERS = ",;\t"
_MOST_PARTS = 4  # of a path that serves as an id
_SEVERAL = -1  # in place of an image's index, for a name that more than one image has


class Submission:
    """All that can be wrong with the sample is refused before the model runs."""

    def __init__(self, sample: Path, images: FileSource, model: Model, asks_positive: bool) -> None:
        protect(sample)
        self._sample, self._targets = sample, model.targets
        self._delimiter, self._header, self._rows = _read(sample)
        id_column, indices = _match_ids(sample, self._header, self._rows, images)
        wanted, self._image_of_row = np.unique(indices, return_inverse=True)
        if len(wanted) < len(images):
            log.info("The submission leaves out %s that %s lacks.", counted(len(images) - len(wanted), "image"), sample)
        paths = Strings(map(images.key, wanted.tolist()))
        self.images = FileSource(images.name, Path(), paths, Labels.none(len(paths)))
        self._places = [place for place in range(len(self._header)) if place != id_column]
        examples = {self._header[at].strip(): {row[at].strip() for row in self._rows} for at in self._places}
        separator = model.record.label_separator or " "
        self._columns = submission_columns(self._targets, examples, str(sample), separator, asks_positive)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
        """Gives a function that takes the indices and the logits of some of `images`."""
        cells: dict[int, Sequence[object]] = {}

        def add(indices: np.ndarray, logits: np.ndarray) -> None:
            parts = self._targets.split(logits.astype(np.float64))
            filled = {name: cells for column in self._columns for name, cells in column(parts).items()}
            in_order = (filled[self._header[place].strip()] for place in self._places)
            cells.update(zip(indices.tolist(), zip(*in_order, strict=True), strict=True))

        yield add
        with text_output(path) as file:
            # The competition's program must find its own ids and labels, so no cell is escaped for a spreadsheet.
            writer = csv.writer(file, delimiter=self._delimiter, lineterminator="\n")
            writer.writerow(self._header)
            for row, image in zip(self._rows, self._image_of_row.tolist(), strict=True):
                answered = dict(zip(self._places, cells.get(image, ()), strict=False))
                writer.writerow(answered.get(place, cell) for place, cell in enumerate(row))
        if path is DEFAULT_SUBMISSION:  # nobody has named this file, so a later submission keeps a copy of it
            disown(path)
        if missing := sum(image not in cells for image in self._image_of_row.tolist()):
            log.warning(
                "%s rows of %s have no prediction, and keep the values of %s.", f"{missing:,}", path, self._sample
            )


def _read(sample: Path) -> tuple[str, list[str], list[list[str]]]:
    """The delimiter, the header and the rows, with each cell as it is written."""
    with open_text(sample, MAX_TABLE_BYTES) as text:
        lines = [line for line in text if line.strip(f"{_DELIMITERS} \n\x1a")]
    try:
        delimiter = max(_DELIMITERS, key=lambda each: len(next(csv.reader(lines[:1], delimiter=each), ())))
        header, *rows = list(csv.reader(lines, delimiter=delimiter)) or [[]]
    except csv.Error as error:
        raise UserError(f"{sample} is not a CSV file ({error}). Give the competition's sample as it came.") from None
    if len(header) < 2 or not rows or len({name.strip() for name in header}) < len(header):
        raise UserError(
            f"{sample} must have a header of two or more different names, and then a row for each image. "
            "Give the competition's sample as it came."
        )
    if uneven := next((row for row in rows if len(row) > len(header)), None):
        raise UserError(f"The row of {uneven[0]!r} in {sample} has more cells than the header. Correct it.")
    return delimiter, header, [row + [""] * (len(header) - len(row)) for row in rows]


def _match_ids(
    sample: Path, header: Sequence[str], rows: Sequence[Sequence[str]], images: FileSource
) -> tuple[int, np.ndarray]:
    """The column that names the images, and each row's image."""
    names = _names_of(images)
    ids = {
        at: [row[at].strip().replace("\\", "/").removeprefix("./") for row in rows] for at in (0, 1, len(header) - 1)
    }
    # A column of placeholders, such as 0, may name an image too, but always the same one.
    place = max(ids, key=lambda at: len(names.keys() & set(ids[at])))
    if missing := [name for name in ids[place] if name not in names]:
        raise UserError(
            f"{images.name} has no image for {len(missing):,} of the {len(rows):,} rows of {sample}: "
            f"{printable(first_few(missing))}. The column {header[place]!r} must have the images' names, such as "
            f"{PurePath(images.key(0)).name} with or without its extension. Give the folder of the test images."
        )
    if doubtful := [name for name in ids[place] if names[name] == _SEVERAL]:
        raise UserError(
            f"Several images of {images.name} are called {printable(first_few(doubtful))}, so {sample} could mean "
            "either. Give only the folder of the test images."
        )
    return place, np.array([names[name] for name in ids[place]])


def _names_of(images: FileSource) -> Mapping[str, int]:
    """Every end of an image's path, with and without the extension."""
    names: dict[str, int] = {}
    for index in range(len(images)):
        path = images.path(index).absolute()
        for parts in (path.parts[1:], (*path.parts[1:-1], path.stem)):
            for name in ("/".join(parts[start:]) for start in range(len(parts))[-_MOST_PARTS:]):
                names[name] = index if names.get(name, index) == index else _SEVERAL
    return names
