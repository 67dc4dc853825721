"""The corrections that a person has made in the table of an earlier `audit --csv`."""

from pathlib import Path

import numpy as np

from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.data.tables.writing import image_of, names_of
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import is_unedited_output
from imgclsmob_tp.workflows.audit.audited_images import AuditedImages

DUPLICATE_OF = "duplicate_of"  # the column by which an audit's table is known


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
