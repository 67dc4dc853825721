"""Reading label cells that may hold several labels, or that had to wait until the parts were told apart."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.labels.class_names import normalised
from imgclsmob_tp.data.labels.texts import (
    FOR_DOUBT,
    UNCERTAIN,
    UNCERTAIN_CHOICES,
    as_mark,
    declared_indices,
    is_missing,
    to_classes,
    whole_number,
)
from imgclsmob_tp.data.source import Labels, Source, first_of_each_origin
from imgclsmob_tp.data.views import Subset, View
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.targets.label_sets import LabelSets

_SEPARATORS = "|;, "  # a name is likelier to hold a later one
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""")
_IGNORED = re.compile(f"{UNCERTAIN}[0-9]{{1,7}}")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


class _Labelled(View):
    """A source under labels that were worked out from its own."""

    def __init__(self, source: Source, classes: tuple[str, ...], labels: np.ndarray | LabelSets) -> None:
        super().__init__(source, Labels.of_classes(classes, labels))
        self.details = replace(source.details, has_raw_labels=False)

    def fingerprint(self) -> str:
        sets = self.labels.sets
        ignored = (sets.ignored.starts, sets.ignored.labels) if sets.ignored else ()
        source = self._source.fingerprint()
        return digest(source, self.classes, sets.starts, sets.labels, str(self.labels.indices is None), *ignored)


def with_one_label(source: Source, known: Collection[str] = ()) -> Source:
    """`source` with a class for each sample. `known` names are classes, whatever they look like."""
    if not source.details.has_raw_labels:
        return source
    cells, codes = _used_cells(source)
    lists = [[cell] if (items := _json_items(cell)) is None else items for cell in cells]
    for code, items in enumerate(lists):
        if len(items) != 1:
            problem = f"{_first_with(code, codes, source)} has {'several labels' if items else 'no label'}."
            raise Undecided(f"{problem} Give it one, or give --multi-label.", [{"multi_label": True}])
    marks = [as_mark(item) for (item,) in lists]
    if set(marks) - {1} == {0, -1} and source.shard_sizes() is None and "-1" not in known:
        where = _first_with(marks.index(-1), codes, source)
        raise Undecided(f"{where} has the label -1. {FOR_DOUBT}", UNCERTAIN_CHOICES)
    classes, sets = _to_sets(source, lists, codes, known, were_split=False)
    return _Labelled(source, classes, sets.labels)


def with_label_sets(source: Source, separator: str | None, known: Collection[str] = ()) -> Source:
    """`source` with any number of classes for each sample. A cell that is a `known` class is not split."""
    if not source.details.has_raw_labels and separator is None:  # class folders, whose names may hold spaces
        return _Labelled(source, source.classes, source.labels.sets)
    cells, codes = _used_cells(source)
    known = {*known, *source.details.declared}
    lists = [None if cell in known else _list_items(cell) for cell in cells]
    plain = [cell for cell, items in zip(cells, lists, strict=True) if items is None and cell not in known]
    if separator and source.details.header and source.details.declared:
        log.warning("%s has a column for each class, so --label-separator splits nothing in it.", source.name)
    if separator is None and not any(lists):  # beside lists, a plain cell is a single name
        separator = _fitting_separator(plain, known, source.name)
    split = [
        _split(cell, separator, known) if items is None else items for cell, items in zip(cells, lists, strict=True)
    ]
    is_multi_hot = _are_vectors(split, source.details.declared)
    if is_multi_hot:
        width, split = len(split[0]), _marked_places(split, codes, source)
        source = View(source)
        source.details = replace(source.details, declared=source.details.declared or tuple(map(str, range(width))))
    is_ignored = _IGNORED.fullmatch if source.details.declared else lambda _: None
    ignored = [[int(item.removeprefix(UNCERTAIN)) for item in items if is_ignored(item)] for items in split]
    split = [[item for item in items if not is_ignored(item)] for items in split]
    classes, sets = _to_sets(source, split, codes, known, were_split=True)
    sets = replace(sets, ignored=LabelSets.of_lists(ignored).take(codes) if any(ignored) else None)
    labelled = _with_rows_merged(source, classes, sets)
    if is_multi_hot:
        labelled.layout += ", as vectors of 0 and 1"
    elif separator and any(len(items) > 1 for items in split):
        labelled.layout += f", split at {separator!r}"
    return labelled


def _used_cells(source: Source) -> tuple[list[str], np.ndarray]:
    used, codes = np.unique(source.labels.sets.labels, return_inverse=True)
    return [normalised(source.classes[code]) for code in used.tolist()], codes


def _first_with(code: int, codes: np.ndarray, source: Source) -> str:
    return source.locate(int(np.argmax(codes == code)))


def _json_items(cell: str) -> list[str] | None:
    """The items of a JSON list, or of the object in which Label Studio's CSV has several choices."""
    with suppress(ValueError, RecursionError):
        value = json.loads(cell) if cell.startswith(("[", "{")) else None
        value = value.get("choices") if isinstance(value, dict) else value
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
            return ["" if item is None else normalised(str(item).strip()) for item in value]
    return None


def _list_items(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy prints it. Nothing is evaluated."""
    if (items := _json_items(cell)) is not None:
        return items
    inner = _NUMPY_SCALAR.sub(r"\1", cell[1:-1])
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or re.search(r"[\[\](){}]", _QUOTED.sub("", inner)):
        return None
    if not _QUOTED.sub("", inner).strip(", \n"):
        return [re.sub(r"\\(.)", r"\1", first + second).strip() for first, second in _QUOTED.findall(inner)]
    return _split(inner, "," if "," in inner else " ", ())


def _split(cell: str, separator: str | None, known: Collection[str]) -> list[str]:
    pieces = [cell] if separator is None or cell in known else cell.split(None if separator == " " else separator)
    return [piece.strip() for piece in pieces if piece.strip()]


def _fitting_separator(cells: Sequence[str], known: Collection[str], name: str) -> str | None:
    """The one under which every piece is a known class; else the first that occurs."""
    found = [separator for separator in _SEPARATORS if any(separator in cell for cell in cells)]
    for separator in found if known else ():
        if all(piece in known for cell in cells for piece in _split(cell, separator, known)):
            return separator
    if found[:2] == ["|", ";"]:
        examples = (repr(next(cell for cell in cells if separator in cell)) for separator in "|;")
        problem = f"The labels of {name} have both | and ;: {first_few(examples)}. Set --label-separator."
        raise Undecided(problem, [{"label_separator": separator} for separator in "|;"])
    return next(iter(found), None)


def _are_vectors(lists: Sequence[Sequence[str]], declared: Sequence[str]) -> bool:
    """Whether each cell has a 0 or 1 for each class, like [0, 1, 0]. As sets of classes, all such would be alike."""
    widths, items = {len(each) for each in lists}, {item for each in lists for item in each}
    if len(widths) > 1 or (width := min(widths)) < 2 or (declared and len(declared) != width):
        return False
    return all(whole_number(item) in (-1, 0, 1) for item in items) and (width > 2 or len(lists) > 1)


def _marked_places(vectors: Sequence[Sequence[str]], codes: np.ndarray, source: Source) -> list[list[str]]:
    marks = np.array([list(map(whole_number, items)) for items in vectors])
    if (marks == 0).any() and (is_doubtful := (marks == -1).any(axis=1)).any():
        raise UserError(
            f"{_first_with(int(is_doubtful.argmax()), codes, source)} has -1 among 0 and 1, which marks doubt. "
            "Give each class a column of a table with a header, and then say what -1 counts as with --uncertain."
        )
    return [list(map(str, np.flatnonzero(row == 1))) for row in marks]


def _to_sets(
    source: Source, lists: Sequence[Sequence[str]], codes: np.ndarray, known: Collection[str], were_split: bool
) -> tuple[tuple[str, ...], LabelSets]:
    """The classes and each sample's, from the labels of each distinct cell."""
    texts: dict[str, int] = {}
    by_cell = LabelSets.of_lists([[texts.setdefault(item, len(texts)) for item in items] for items in lists])

    def locate(text: int) -> str:
        return _first_with(int(by_cell.samples()[np.argmax(by_cell.labels == text)]), codes, source)

    if were_split and (gap := next((text for text in texts if not text or is_missing(text)), None)) not in (
        None,
        *known,
    ):
        raise UserError(
            f"{locate(texts[gap or ''])} has {repr(gap) if gap else 'null'}, which stands for a missing label. "
            "For an image with none, write an empty cell or []. If it was never labelled, remove it."
        )
    if classes := source.details.declared:
        mapping = declared_indices(texts, classes)
        if len(unknown := np.flatnonzero(mapping < 0)):
            label = list(texts)[unknown[0]]
            raise UserError(
                f"{locate(int(unknown[0]))} has the label {label!r}, which is none of its {len(classes):,} classes. "
                "Correct it, or remove it."
            )
    elif texts:
        classes, mapping = to_classes(list(texts), np.arange(len(texts)), locate, known, were_split)
    else:
        mapping = np.zeros(0, np.int32)
    return classes, by_cell.mapped(mapping).take(codes)


def _with_rows_merged(source: Source, classes: tuple[str, ...], sets: LabelSets) -> Source:
    """A table may have a row for each label of an image."""
    firsts = first_of_each_origin(source)
    kept, merged = np.unique(firsts, return_inverse=True)
    if len(kept) < len(source):
        ignored = sets.ignored and LabelSets.of_pairs(merged[sets.ignored.samples()], sets.ignored.labels, len(kept))
        sets = replace(LabelSets.of_pairs(merged[sets.samples()], sets.labels, len(kept)), ignored=ignored)
        source = Subset(source, kept, source.name)
        source.layout += ", with the rows of each image joined"
    return _Labelled(source, classes, sets)
