"""The columns that a person fills in: one for each target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.config import Config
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


@dataclass(frozen=True)
class LabelColumn:
    title: str
    kind: type[Target]
    order: tuple[str, ...] = ()  # the grades that --target lists
    is_named: bool = False  # by --target

    @classmethod
    def all_of(cls, config: Config) -> list[LabelColumn]:
        if config.target:
            return [cls(spec.column, spec.kind, spec.order, True) for spec in Spec.read_all(config.target)]
        return [cls(OWN_LABELS, type(Targets.of_classes((), config.multi_label).first))]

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
        """The answer, spelt as `probe` will read it. The UserError continues a sentence about an image."""
        names = tuple(dict.fromkeys(map(normalised, texts)))
        if not self.takes_several and len(names) != 1:
            raise UserError(f"has {len(names)} labels under {self.title!r}. Give it one, or give --multi-label.")
        if not all(0 < len(name) <= MAX_LABEL_CHARACTERS for name in names):
            raise UserError(f"needs a label of 1 to {MAX_LABEL_CHARACTERS:,} characters.")
        if self.has_names:
            return tuple(sorted(names))
        target, (label,) = self.encoded([names])
        return target.label_names(label)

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
