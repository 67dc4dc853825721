"""The usual names of image and label columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.options import Columns, is_position
from imgclsmob_tp.runtime.errors import did_you_mean, first_few

# An earlier line wins over a later one; two columns of one line are ambiguous.
_USUAL_NAMES: dict[str, tuple[str, ...]] = {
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
_USUAL_NAMES["labels"] = (*_USUAL_NAMES["label"], "tags classes categories findinglabels findings genres attributeids")
TRUTH = {"1": True, "1.0": True, "1,0": True, "true": True, "0": False, "0.0": False, "0,0": False, "false": False}
_NUMBERING = r"|unnamed\d*|index|idx|id|split|set|subset|part|partition|usage|phase|dataset|k?fold|is(val|train|test).*"
# Columns that are never taken for the label unless --label-column says so. The last line is Label Studio's.
_BOOKKEEPING = re.compile(
    _NUMBERING
    + r"|width|height|size|url|caption|text|description|notes?|comments?|remarks?|date|licen[sc]e|author|source"
    r"|md5|sha\d+|mask.*|(patient|lesion|group|subject|video|site)(id)?"
    r"|annotationid|annotator|createdat|updatedat|leadtime|agreement"
)


class NoSuchColumn(Undecided):
    """A table has no column for a role, or several."""


def candidates(header: Sequence[str], role: str, chosen: str | None) -> list[list[int]]:
    """The columns whose names fit the role, image or label, in groups from the likeliest."""
    if chosen and header.count(chosen) == 1:
        return [[header.index(chosen)]]
    spellings = [plain(name) for name in header]
    lines = [plain(chosen)] if chosen else _USUAL_NAMES[role]
    groups = [[index for index, name in enumerate(spellings) if name in line.split()] for line in lines]
    return [group for group in groups if group]


def with_recorded(columns: Columns, header: Sequence[str]) -> Columns:
    """`columns` with those of a model's that the header has, as if their flags had been given."""

    def found(title: str | None) -> str | None:
        spellings = [[title], title.split(",")] if title else []  # the second has a column for each class
        return title if any(all(candidates(header, "", each) for each in titles) for titles in spellings) else None

    image, label = found(columns.recorded_image), found(columns.recorded_label)
    return replace(columns, image=columns.image or image, label=columns.label or label)


def is_likeliest_label(title: str) -> bool:
    """Whether no other column can be taken for the label without a flag, while a table has this one."""
    return plain(title) in _USUAL_NAMES["label"][0].split()


def the_one(found: Sequence[int], header: Sequence[str], role: str, chosen: str | None, table: str) -> int:
    """The only column in `found`."""
    if len(found) == 1:
        return found[0]
    if found:
        problem = f"has several {role} columns: {first_few(header[index] for index in found)}."
    else:
        wanted = f"column {chosen!r}" if chosen else f"{role} column"
        problem = f"has no {wanted} among {first_few(header, 12)}.{did_you_mean(chosen or role, header)}"
    choices = [{f"{role}_column": flag_value(header, index)} for index in found if role.isalpha()]
    or_target = ", or correct --target if you gave that" if role == "label" and chosen else ""
    raise NoSuchColumn(f"{table} {problem} Name the one to use with --{role}-column{or_target}.", choices)


def flag_value(header: Sequence[str], index: int) -> str:
    """What names just that column: its title, or else its position."""
    return header[index] if header[index] and header.count(header[index]) == 1 else str(index + 1)


def label_field(names: Sequence[str], columns: Columns) -> str:
    """The one of a record's fields that has its label. With several labels, names such as `tags` count too."""
    found = next(iter(candidates(names, "labels" if columns.multi_label else "label", columns.label)), [])
    return names[the_one(found, names, "label", columns.label, "")]


def header_score(cells: Sequence[str], columns: Columns) -> int:
    """How many of the two columns a row names."""
    roles = (("image", columns.image), ("label", columns.label))
    return sum(bool(candidates(cells, role, None if is_position(title) else title)) for role, title in roles)


def is_short_alias(name: str) -> bool:
    """Such a name may as well stand for a coordinate, or for a row's number."""
    return plain(name) in ("y", "id", "name")


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain(name)))


def is_numbering(name: str) -> bool:
    """Whether a column counts rows or assigns them to parts. Unlike `mask` or `video`, no class has such a name."""
    return bool(re.fullmatch(_NUMBERING, plain(name)))


def looks_like_parts(name: str) -> bool:
    return bool(re.fullmatch("split|subset|partition|usage|is(val|valid|validation|train|training|test)", plain(name)))


def looks_like_folders(name: str) -> bool:
    """Whether a column names folders that are no classes, as those of patients are."""
    folders = "patient|subject|lesion|group|video|study|series|case|slide|clip|sequence"
    return bool(re.fullmatch(f"({folders})(id)?", plain(name)))


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
