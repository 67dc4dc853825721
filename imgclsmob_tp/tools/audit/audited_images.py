"""The images of an audit, and the corrections that a person has made to their labels in an earlier audit's table."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.part_names import UNLABELLED
from imgclsmob_tp.data.source import Labels, Source
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.data.tables.writing import image_of, names_of
from imgclsmob_tp.data.views import Chain, Concatenation
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import is_unedited_output
from imgclsmob_tp.targets.targets import Targets

DUPLICATE_OF = "duplicate_of"  # the column by which an audit's table is known


class AuditedImages(Chain):
    def __init__(self, parts: Mapping[str, Source], name: str) -> None:
        super().__init__(list(parts.values()), name)
        labelled = [source for part, source in parts.items() if part != UNLABELLED]
        self.labelled = Concatenation(labelled, name) if labelled else None
        self.has_labelled_parts = len(labelled) > 1
        self.labelled_count = sum(map(len, labelled))
        self.labels = Labels.none(len(self))  # they mean nothing: `labelled` has the real ones

    @property
    def targets(self) -> Targets:
        return self.parts[0].targets

    def label_names_for(self, index: int, target: int) -> tuple[str, ...]:
        return self.labelled.label_names_for(index, target) if self.labelled and index < self.labelled_count else ()


def corrected_images(
    path: Path, root: Path | None, whole: AuditedImages, is_read: np.ndarray, options: Options
) -> list[str]:
    """The images whose label in the table at `path` is not the data's, or whose row was deleted from it."""
    if not path.is_file() or is_unedited_output(path) or not (labels := _read_labels(path, root, whole, options)):
        return []
    saved, corrected = path.stat().st_mtime, []
    for index, image in zip(range(len(whole.labelled or whole)), map(Path, whole.origins()), strict=False):
        if image in labels:
            given = [whole.label_names_for(index, target) for target in range(len(whole.targets.members))]
            is_corrected = list(map(set, labels[image])) != list(map(set, given))
        else:  # an image that came after the table was saved never had a row
            is_corrected = is_read[index] and image.stat().st_ctime < saved
        corrected += [str(image)] if is_corrected else []
    return corrected


def _read_labels(
    path: Path, root: Path | None, whole: AuditedImages, options: Options
) -> dict[Path, list[tuple[str, ...]]]:
    """Empty if the file is no audit's table for these targets. It is then replaced with a copy, like any file."""
    titles = ["file", *(target.name or "label" for target in whole.targets)]
    try:
        with open_table(path, Columns(), finder_for(path, options)) as table:
            if not {*titles, DUPLICATE_OF} <= set(table.header):
                return {}
            rows = (map(as_text, cells) for _, cells in table.rows(list(map(table.header.index, titles))))
            return {image_of(file, path, root): list(map(names_of, cells)) for file, *cells in rows}
    except UserError:
        return {}
