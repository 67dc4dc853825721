"""The kinds of label are remembered with the labels file, so that no start reads its cells in another way."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.apps.label.csv_file import CsvFile, content_of, find_title
from imgclsmob_tp.apps.label.label_column import LabelColumn, kind_flags, kind_settings
from imgclsmob_tp.apps.label.notes import Notes, notes_path
from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


def with_remembered_kinds(settings: DataSettings, labels: Path, notes: Notes) -> DataSettings:
    """Flags may add targets and grades. They may change or drop only a column that has no label in the file."""
    assert notes.kinds is not None
    columns = remembered = LabelColumn.all_of(**notes.kinds)
    asked = LabelColumn.all_of(settings.target, settings.multi_label)
    if asked == remembered:
        return settings
    if settings.target or "multi_label" in settings.given:
        used = _in_use(remembered, asked, labels, notes, Options.of(settings, lazy=False))
        columns = _joined(used, asked, labels, notes)
    if columns != asked:
        log.info("%s is read with %s, which %s remembers.", labels, _in_words(columns), notes_path(labels))
    return replace(settings, **kind_settings(columns))


def _in_use(
    columns: Sequence[LabelColumn], asked: Sequence[LabelColumn], labels: Path, notes: Notes, options: Options
) -> list[LabelColumn]:
    """A column that the file lacks may have been renamed, and so counts, unless the flags name its successor."""
    if content_of(labels) is None:
        return []
    table = CsvFile.read(labels, options, notes.titles.image)
    titles = [find_title(table.header, "", notes.titles.labels.get(column.title), column.title) for column in columns]
    has_successor = any(column.title in table.header and column.title not in titles for column in asked)
    pairs = zip(columns, titles, strict=True)
    return [column for column, title in pairs if (table.is_filled(title) if title else not has_successor)]


def _joined(used: Sequence[LabelColumn], asked: Sequence[LabelColumn], labels: Path, notes: Notes) -> list[LabelColumn]:
    columns, others = [], list(asked)
    is_named = any(column.is_named for column in (*used, *asked))
    for column in used:
        titles = (column.title, notes.titles.labels.get(column.title))
        same = next((other for other in others if other.title in titles), None)
        keeps_grades = not (same and same.order) or [grade for grade in same.order if grade in column.order] == [
            *column.order
        ]
        if (same and same.kind is not column.kind) or not keeps_grades or _cannot_mix(column, asked):
            raise UserError(
                f"{labels} was labelled with {_in_words(used)}, and this command asks for {_in_words(asked)}. "
                "Leave those flags out to go on. To read its cells in the new way, copy the file and give --labels "
                "the copy."
            )
        columns.append(replace(column, order=(same and same.order) or column.order, is_named=is_named))
        others = [other for other in others if other is not same]
    return columns + others


def _cannot_mix(column: LabelColumn, asked: Sequence[LabelColumn]) -> bool:
    """Of the kinds without --target, only one class for each image can stand beside the columns of that flag."""
    if column.is_named:
        return not asked[0].is_named
    return column.takes_several and asked[0].is_named


def _in_words(columns: Sequence[LabelColumn]) -> str:
    return shlex.join(kind_flags(columns)) or "one class for each image"
