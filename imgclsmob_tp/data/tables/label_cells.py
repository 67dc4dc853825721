"""From a row's label cells to the text of its label."""

from collections.abc import Iterable, Sequence
from itertools import chain

from imgclsmob_tp.config.advice import Choice, Undecided
from imgclsmob_tp.data.labels.texts import UNCERTAIN, list_text, whole_number
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.columns import TRUTH
from imgclsmob_tp.data.tables.roles import MINUS_ONE, UNCERTAIN_CHOICES
from imgclsmob_tp.data.tables.table import Cell, as_text
from imgclsmob_tp.runtime.errors import first_few

_FOR_SEVERAL = "Keep one, name another column with --label-column, or give --multi-label."
_FOR_DOUBT = "Among 0 and 1, it marks doubt. Say what it counts as with --uncertain."
_SEVERAL: Choice = {"multi_label": True}


class LabelCells:
    """`rows` are a table's distinct label cells. With `are_flags`, each of `titles` is a class, marked by 0 and 1."""

    def __init__(self, rows: Iterable[Sequence[Cell]], titles: list[str], are_flags: bool, columns: Columns) -> None:
        self._titles, self._are_flags, self._columns = titles, are_flags, columns
        spellings = {as_text(cell).lower() for cell in set(chain.from_iterable(rows))}
        self.are_marks = are_flags or all(not each or whole_number(each) in (-1, 0, 1) for each in spellings)
        # -1 is no only in a table that has no other way to say so.
        has_zeros = not all(TRUTH.get(spelling, spelling) for spelling in spellings)
        self._has_doubts = has_zeros and not spellings.isdisjoint(MINUS_ONE)
        self._has_blanks = "" in spellings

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
        if self.are_marks and text in MINUS_ONE and columns.uncertain:
            return "1" if columns.uncertain == "positive" else "0"
        # With raw labels, the row may be of an unlabelled test part.
        if self.are_marks and self._has_doubts and text in ("", *MINUS_ONE) and not columns.raw_labels:
            several = _SEVERAL if self._has_blanks else {}  # only there does an empty cell mean no
            problem = f"has the label -1. {_FOR_DOUBT}" if text else "has no label. With --multi-label, that means 0."
            raise Undecided(
                problem, [{**several, **each} for each in ([{}] if columns.uncertain else UNCERTAIN_CHOICES)]
            )
        return text

    def _flagged(self, cells: Sequence[Cell]) -> str:
        """Several classes are given by their places among the titles."""
        titles, columns = self._titles, self._columns
        marked, ignored = [], []
        for index, text in enumerate(as_text(cell).lower() for cell in cells):
            if text in MINUS_ONE and self._has_doubts and not columns.uncertain:
                raise Undecided(f"has {cells[index]!r} under {titles[index]}. {_FOR_DOUBT}", UNCERTAIN_CHOICES)
            if text and text not in TRUTH and text not in MINUS_ONE:
                remedy = (
                    "list the classes' columns in --label-column A,B,C" if columns.multi_label else "set --label-column"
                )
                raise Undecided(
                    f"has {cells[index]!r} under {titles[index]}, where 0 or 1 belongs. Correct it, or {remedy}."
                )
            if TRUTH.get(text) or (text in MINUS_ONE and columns.uncertain == "positive"):
                marked.append(index)
            elif text in MINUS_ONE and columns.uncertain == "ignore":
                ignored.append(f"{UNCERTAIN}{index}")
        names = [titles[index] for index in marked]
        if columns.raw_labels:
            return list_text([*marked, *ignored] if columns.multi_label else names)
        if len(names) > 1:
            raise Undecided(f"has several labels: {first_few(names)}. {_FOR_SEVERAL}", [_SEVERAL])
        if not names:
            remedy = "Give it one, remove the row, or give --multi-label."
            raise Undecided(f"has no 1 under {first_few(titles)}. {remedy}", [_SEVERAL])
        return names[0]
