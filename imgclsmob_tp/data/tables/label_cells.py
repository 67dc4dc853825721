"""From a row's label cells to the text of its label."""

from collections.abc import Iterable, Sequence
from itertools import chain

from imgclsmob_tp.config.advice import Choice, Undecided
from imgclsmob_tp.data.labels.class_names import normalised
from imgclsmob_tp.data.labels.texts import FOR_DOUBT, UNCERTAIN, UNCERTAIN_CHOICES, as_mark, list_text
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.table import Cell, as_text
from imgclsmob_tp.runtime.errors import first_few

_FOR_SEVERAL = "Keep one, name another column with --label-column, or give --multi-label."
_SEVERAL: Choice = {"multi_label": True}


class LabelCells:
    """`rows` are a table's distinct label cells. With `are_flags`, each of `titles` is a class, marked by 0 and 1."""

    def __init__(self, rows: Iterable[Sequence[Cell]], titles: list[str], are_flags: bool, columns: Columns) -> None:
        self._titles, self._are_flags, self._columns = titles, are_flags, columns
        spellings = set(map(as_text, set(chain.from_iterable(rows))))
        marks = {as_mark(each) for each in spellings if each}
        self.are_marks = are_flags or None not in marks
        # Where a row may have several marks, its text has their places among these.
        self.declared = tuple(map(normalised, titles)) if are_flags and columns.multi_label else ()
        self._has_blanks = "" in spellings
        # -1 is no only in a table that has no other way to say so.
        self._has_doubts = self.are_marks and -1 in marks and (0 in marks or self._has_blanks)

    def text(self, cells: Sequence[Cell]) -> str:
        """A refusal's message goes on from the row's name."""
        if not cells:
            return "image"
        return self._flagged(cells) if self._are_flags else self._label(cells[0])

    def _label(self, cell: Cell) -> str:
        columns = self._columns
        if isinstance(cell, tuple) and columns.raw_labels:
            return list_text(cell)
        if isinstance(cell, tuple) and len(cell) > 1:
            raise Undecided(f"holds a list of labels: {first_few(cell)}. {_FOR_SEVERAL}", [_SEVERAL])
        text = as_text(cell)
        if self.are_marks and columns.uncertain and as_mark(text) == -1:
            return "1" if columns.uncertain == "positive" else "0"
        # With raw labels, the row may be of an unlabelled test part.
        if self._has_doubts and (not text or as_mark(text) == -1) and not columns.raw_labels:
            several = _SEVERAL if self._has_blanks else {}  # only there does an empty cell mean no
            problem = f"has the label -1. {FOR_DOUBT}" if text else "has no label. With --multi-label, that means 0."
            raise Undecided(
                problem, [{**several, **each} for each in ([{}] if columns.uncertain else UNCERTAIN_CHOICES)]
            )
        return text

    def _flagged(self, cells: Sequence[Cell]) -> str:
        """Several classes are given by their places among the titles."""
        titles, columns = self._titles, self._columns
        marked, ignored = [], []
        for index, text in enumerate(map(as_text, cells)):
            mark = as_mark(text) if text else 0
            if mark == -1 and self._has_doubts and not columns.uncertain:
                raise Undecided(f"has {text!r} under {titles[index]}. {FOR_DOUBT}", UNCERTAIN_CHOICES)
            if mark is None:
                remedy = "list the classes' columns in --label-column A,B,C" if self.declared else "set --label-column"
                raise Undecided(f"has {text!r} under {titles[index]}, where 0 or 1 belongs. Correct it, or {remedy}.")
            if mark == 1 or (mark == -1 and columns.uncertain == "positive"):
                marked.append(index)
            elif mark == -1 and columns.uncertain == "ignore":
                ignored.append(f"{UNCERTAIN}{index}")
        names = [titles[index] for index in marked]
        if columns.raw_labels:
            return list_text([*marked, *ignored] if self.declared else names)
        if len(names) > 1:
            raise Undecided(f"has several labels: {first_few(names)}. {_FOR_SEVERAL}", [_SEVERAL])
        if not names:
            remedy = "Give it one, remove the row, or give --multi-label."
            raise Undecided(f"has no 1 under {first_few(titles)}. {remedy}", [_SEVERAL])
        return names[0]
