"""Reading the columns that --target names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.labels.class_names import normalised
from imgclsmob_tp.data.labels.number_columns import NumberColumns
from imgclsmob_tp.data.labels.texts import declared_indices, is_missing, to_classes, unescaped
from imgclsmob_tp.data.options import COLUMN, Columns
from imgclsmob_tp.data.source import Column, Labels, Source, Strings
from imgclsmob_tp.data.views import Chain, Subset, View, joined_column
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.targets.cell_numbers import number_in, number_text
from imgclsmob_tp.targets.kinds import KINDS, Spec
from imgclsmob_tp.targets.named_target import BadCell, NamedTarget
from imgclsmob_tp.targets.targets import Targets

OWN_LABELS = "label"  # the column of class folders, and of shards whose records have just a label
_NO_VALUE = ("NA", "None", "-", "?")  # among numbers; among names, each may be a class


class _WithTargets(View):
    def __init__(self, source: Source, targets: Targets, values: np.ndarray) -> None:
        super().__init__(source, Labels(targets, values))
        self.details = replace(source.details, has_raw_labels=False, declared=())

    def fingerprint(self) -> str:
        return digest(self._source.fingerprint(), self.classes, self.labels_of(np.arange(len(self))))


def columns_for(specs: Sequence[Spec], columns: Columns) -> Columns:
    """What a reader is to collect. It takes the first target for the label column, which it cannot do without."""
    names = [spec.column for spec in specs]
    label = None if OWN_LABELS in names else names[0]
    others = tuple(dict.fromkeys([*columns.others, *names]))
    targets = tuple(
        (spec.column, f":{spec.kind.kind}" + f"={','.join(spec.order)}" * bool(spec.order)) for spec in specs
    )
    return replace(columns, label=label, others=others, targets=targets, is_raw=True)


def with_target_columns(
    source: Source, specs: Sequence[Spec], numbers: NumberColumns, model_classes: Mapping[str, tuple[str, ...]]
) -> Source:
    """An image whose only target is --missing is left out."""
    read = (_read_column(source, spec, numbers, model_classes.get(spec.column, ()), len(specs) == 1) for spec in specs)
    members, columns = zip(*read, strict=True)
    values = np.stack(columns, 1)
    if len(specs) == 1 and len(kept := np.flatnonzero(~np.isnan(columns[0]))) < len(source):
        if not len(kept):
            raise UserError(
                f"--missing leaves no label in the column {specs[0].column!r} of {source.name}. Correct it."
            )
        log.info("--missing leaves out %s of %s.", counted(len(source) - len(kept), "image"), source.name)
        source, values = Subset(source, kept, source.name), values[kept]
    labelled = _WithTargets(source, Targets(members), values)
    labelled.layout += f", targets {', '.join(f'{spec.column} ({spec.kind.kind})' for spec in specs)}"
    return labelled


def under_targets(source: Source, targets: Targets) -> Source:
    """A source that was read under the same --target, with its labels as a model's or the training data's."""
    stored, values = source.targets, source.labels_of(np.arange(len(source)))
    try:
        columns = [
            target.labels_from(other, each)
            for target, other, each in zip(targets.named, stored.named, values.T, strict=True)
        ]
    except BadCell as error:
        raise UserError(f"{source.locate(error.index)} {error}") from None
    return _WithTargets(source, targets, np.stack(columns, 1))


def _read_column(
    source: Source, spec: Spec, numbers: NumberColumns, model_classes: tuple[str, ...], is_alone: bool
) -> tuple[NamedTarget, np.ndarray]:
    texts, codes, are_names = _plain_cells(source, spec, numbers)
    used, codes = np.unique(codes, return_inverse=True)
    cells = [texts[code] for code in used.tolist()]
    no_value = () if spec.kind.are_cells_names else set(_NO_VALUE).difference(spec.order)
    is_left_out = np.array([cell in numbers.missing for cell in cells])
    is_empty = np.array([not are_names and (not cell or is_missing(cell) or cell in no_value) for cell in cells])
    given = np.flatnonzero(~is_empty & ~is_left_out)

    def where(cell: int) -> str:
        return f"{source.locate(int(np.argmax(codes == cell)))} in the column {spec.column!r}"

    if is_alone and (is_empty := is_empty & ~is_left_out).any():
        raise UserError(f"{where(int(is_empty.argmax()))} has no label. Give it one, or remove it.")
    cells, order = [cells[index] for index in given.tolist()], spec.order
    if spec.kind.are_cells_names and are_names:
        order = tuple(cells)
    elif spec.kind.are_cells_names and cells:
        order, indices = to_classes(cells, np.arange(len(cells)), lambda index: where(given[index]))
        cells = [order[index] for index in indices.tolist()]
        if order != model_classes:  # a number is a position only where a model's head says so
            order = tuple(order[index] for index in np.unique(indices).tolist())
    elif not are_names:
        cells = [normalised(unescaped(cell)) for cell in cells]
    if spec.kind.takes_order and not order and set(cells) == set(model_classes):
        order = model_classes
    try:
        target, labels = spec.kind.read(spec.column, cells, order)
    except BadCell as error:
        raise UserError(f"{where(given[error.index])} {error}") from None
    by_cell = np.full(len(used), np.nan)
    by_cell[given] = labels
    return target.on_scale(spec.scale), by_cell[codes]


def _plain_cells(source: Source, spec: Spec, numbers: NumberColumns) -> tuple[Sequence[str], np.ndarray, bool]:
    """Like `_cells`, with all numbers spelt in one way. Each of several joined tables may have its own."""
    if isinstance(source, Chain):
        each = [_plain_cells(part, spec, numbers) for part in source.parts]
        texts, codes = joined_column([Column(Strings(texts), codes) for texts, codes, _ in each])
        return list(texts), codes, all(are_names for *_, are_names in each)
    cells, codes, are_names = _cells(source, spec.column)
    has_words = any(number_text(number_in(grade)) != grade for grade in spec.order)  # or 01, which must stay so
    if spec.kind.are_cells_names or are_names or has_words:
        return cells, codes, are_names

    def where(cell: int) -> str:
        rows = np.flatnonzero(codes == cell)  # under --split-column, the cell may be in another part
        return f"{source.locate(int(rows[0])) if len(rows) else source.name} in the column {spec.column!r}"

    # Our own tables and shards mark a number as text, so that no spreadsheet changes it.
    cells = [cell if is_missing(text := unescaped(cell)) or text in _NO_VALUE else text for cell in cells]
    return numbers.plainly_spelt(spec, cells, source.details, where), codes, False


def _cells(source: Source, name: str) -> tuple[Sequence[str], np.ndarray, bool]:
    """A column's distinct texts, each sample's index among them, and whether they are names that need no reading."""
    details, column = source.details, source.details.columns.get(COLUMN + name)
    is_label_column = name == OWN_LABELS and source.labels.indices is not None and not details.settings.get("target")
    if is_label_column and details.declared:
        return (
            [*details.declared, ""],
            declared_indices(source.classes, details.declared)[source.labels.sets.labels],
            False,
        )
    if column:
        return list(column.texts), column.codes, False
    if is_label_column and not details.header:
        return source.classes, source.labels.sets.labels, not details.has_raw_labels
    known = f"Its columns are {first_few(details.header, 12)}.{did_you_mean(name, details.header)}"
    raise UserError(
        f"{source.name} has no column {name!r} for --target. "
        f"{known if details.header else f'Without a table, the only column is {OWN_LABELS}.'} "
        f"After a colon, --target takes one of {', '.join(KINDS)}."
    )
