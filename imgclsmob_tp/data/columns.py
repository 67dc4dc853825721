"""Finding a table's image and label columns."""

import re
from collections.abc import Sequence

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few

# An earlier line wins over a later one; two columns of one line are ambiguous.
_USUAL_NAMES = {
    "image": (
        "filename filenames filepath filepaths path paths file files image images img imagepath imgpath imagefile "
        "imagename imagefilename fname relpath",
        "imageid imgid",
        "id name",
    ),
    "label": (
        "label labels class category target",
        "classname labelname categoryname species breed wnid synset",
        "classid classindex classidx labelid labelindex categoryid leafclassid taxonid y",
    ),
}


def find_columns(header: Sequence[str], columns: Columns, table: str) -> tuple[int, int]:
    """The places of the image and label columns."""
    places = []
    for role, chosen in (("image", columns.image), ("label", columns.label)):
        found = _candidates(header, role, chosen)
        if len(found) != 1:
            if found:
                problem = f"has several {role} columns: {first_few(header[place] for place in found)}."
            else:
                wanted = f"column {chosen!r}" if chosen else f"{role} column"
                problem = f"has no {wanted} among {first_few(header, 12)}.{did_you_mean(chosen or role, header)}"
            raise UserError(f"{table} {problem} Name the one to use with --{role}-column.")
        places.append(found[0])
        if not columns.has_labels:
            return found[0], found[0]
    if places[0] == places[1]:
        raise UserError(f"{table} would take images and labels from one column. Set --image-column and --label-column.")
    return places[0], places[1]


def header_score(cells: Sequence[str], columns: Columns) -> int:
    """How many of the two columns a row names."""
    return bool(_candidates(cells, "image", columns.image)) + bool(_candidates(cells, "label", columns.label))


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _candidates(header: Sequence[str], role: str, chosen: str | None) -> list[int]:
    if chosen and header.count(chosen) == 1:
        return [header.index(chosen)]
    for names in [plain(chosen)] if chosen else _USUAL_NAMES[role]:
        if found := [place for place, name in enumerate(header) if plain(name) in names.split()]:
            return found
    return []
