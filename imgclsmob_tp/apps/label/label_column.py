"""The columns that a person fills in: one for each target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config.setting import REPEAT_SEPARATOR
from imgclsmob_tp.data.labels.class_names import normalised
from imgclsmob_tp.data.labels.target_columns import OWN_LABELS
from imgclsmob_tp.data.limits import MAX_LABEL_CHARACTERS
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.kinds import Spec
from imgclsmob_tp.targets.label_sets import LabelSets
from imgclsmob_tp.targets.named_target import BadCell, NamedTarget
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

Answer = tuple[str, ...]  # for one column: a class, a grade or a number, or any number of classes
Label = tuple[Answer | None, ...]  # an answer for each column; None where the image has none yet


class Row(NamedTuple):
    label: Label
    part: str  # empty where the file does not say
    cells: Mapping[str, str]  # those of other programs' columns, by title

    @property
    def is_filled(self) -> bool:
        return any(answer is not None for answer in self.label)


@dataclass(frozen=True)
class LabelColumn:
    title: str
    kind: type[Target]
    order: tuple[str, ...] = ()  # the grades that --target lists
    is_named: bool = False  # by --target

    @classmethod
    def all_of(cls, target: str | None, multi_label: bool) -> list[LabelColumn]:
        if target:
            return [cls(spec.column, spec.kind, spec.order, True) for spec in Spec.read_all(target)]
        return [cls(OWN_LABELS, type(Targets.of_classes((), multi_label).first))]

    @property
    def spec(self) -> str:
        """The value of --target for this column."""
        return f"{self.title}:{self.kind.kind}" + (f"={','.join(self.order)}" if self.order else "")

    @property
    def takes_several(self) -> bool:
        return self.kind.are_classes_independent

    @property
    def has_classes(self) -> bool:
        return self.kind.least_classes > 0

    @property
    def has_names(self) -> bool:
        """Whether any text may be a class, and the classes have no order."""
        return not issubclass(self.kind, NamedTarget) or self.kind.are_cells_names

    def checked(self, texts: Sequence[str]) -> Answer:
        """The answer, spelt as `probe` will read it. The BadCell continues a sentence about an image."""
        return self.checked_all([texts])[0]

    def checked_all(self, entries: Sequence[Sequence[str]]) -> list[Answer]:
        """The BadCell has an index in `entries`."""
        answers = [tuple(sorted(set(map(normalised, texts)))) for texts in entries]
        for index, names in enumerate(answers):
            if not self.takes_several and len(names) != 1:
                remedy = "Give it one" if self.is_named else "Give it one, or give --multi-label"
                raise BadCell(index, f"has {len(names)} labels under {self.title!r}. {remedy}.")
            if not all(0 < len(name) <= MAX_LABEL_CHARACTERS for name in names):
                raise BadCell(index, f"needs a label of 1 to {MAX_LABEL_CHARACTERS:,} characters.")
        if self.has_names or not answers:
            return answers
        assert issubclass(self.kind, NamedTarget)
        target, labels = self.kind.read(self.title, [text for (text,) in answers], self.order)
        return [target.label_names(label) for label in labels]

    def encoded(self, answers: Sequence[Answer]) -> tuple[Target, np.ndarray]:
        """The target that these answers make, and each answer as its label."""
        names = sorted({name for answer in answers for name in answer})
        places = {name: index for index, name in enumerate(names)}
        if not issubclass(self.kind, NamedTarget):
            sets = LabelSets.of_lists([[places[name] for name in answer] for answer in answers])
            return self.kind(tuple(names)), sets.dense(np.arange(len(answers)), len(names))
        try:
            target, labels = self.kind.read(self.title, names, tuple(names) if self.has_names else self.order)
        except BadCell as error:
            raise UserError(str(error)) from None
        labels = labels[[places[name] for (name,) in answers]]
        return target.fitted_to(labels, None), labels


def kind_settings(columns: Sequence[LabelColumn]) -> dict[str, Any]:
    """The settings from which `LabelColumn.all_of` makes those columns."""
    target = REPEAT_SEPARATOR.join(column.spec for column in columns if column.is_named)
    return {"target": target or None, "multi_label": columns[0].takes_several}


def kind_flags(columns: Sequence[LabelColumn]) -> list[str]:
    named = [word for column in columns if column.is_named for word in ("--target", column.spec)]
    return ["--multi-label"] if columns[0].takes_several else named
