"""What a kind of target must do so that --target can name it: read a column's cells, and describe itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from imgclsmob_tp.runtime.errors import did_you_mean, first_few
from imgclsmob_tp.targets.target import Target


class BadCell(ValueError):
    """The message continues a sentence that begins with the image."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


@dataclass(frozen=True)
class NamedTarget(Target):
    """Its label for an image is one number, which is NaN if the cell is empty. By default it is a class's index."""

    takes_order: ClassVar[bool] = False  # whether KIND=a,b,c may list its classes
    scales: ClassVar[tuple[str, ...]] = ()  # those that KIND=SCALE may ask for
    are_cells_names: ClassVar[bool] = False  # whether its cells are read as the names of classes are

    @classmethod
    @abstractmethod
    def read(cls, name: str, cells: Sequence[str], order: tuple[str, ...]) -> tuple[Self, np.ndarray]:
        """The target that a column's distinct cells make, and each cell's label. None of them is empty."""

    def on_scale(self, scale: str) -> Self:
        """As --target asks for it. `scale` is one of `scales`, or empty."""
        return self

    def labels_from(self, other: NamedTarget, labels: np.ndarray) -> np.ndarray:
        """Labels that were read for the same target in other data. The BadCell has an index in `labels`."""
        places = {name: index for index, name in enumerate(self.classes)}
        mapping = np.array([*(places.get(name, -1) for name in other.classes), np.nan])
        mapped = mapping[np.nan_to_num(labels, nan=-1).astype(np.int64)]
        if len(unknown := np.flatnonzero(mapped < 0)):
            (name,) = other.label_names(labels[unknown[0]])
            raise BadCell(
                int(unknown[0]),
                f"has the {self.name} {name!r}, which is none of the training data's ({first_few(self.classes)})."
                f"{did_you_mean(name, self.classes)} Correct it, or empty the cell.",
            )
        return mapped

    def fitted_to(self, labels: np.ndarray, earlier: Any) -> Self:
        """With what it takes from its training labels. `earlier` is the same target in the starting model, or None."""
        return replace(self, labelled_share=float(np.mean(~np.isnan(labels))))

    def fitting_in_words(self, asked: Any, earlier: Any) -> str:
        """What `fitted_to` has chosen by itself, if a user should hear of it. `asked` is the target before that."""
        return ""

    @property
    def spec(self) -> str:
        """The value of --target that reads other data for it."""
        return f"{self.name}:{self.kind}"

    @property
    def meaning(self) -> str:
        return self.spec if self.name else super().meaning

    @property
    def logit_names(self) -> tuple[str, ...]:
        """A further training keeps the rows of the head whose names it shares, and a teacher is matched by them."""
        return self.strata_names

    @property
    def strata_names(self) -> tuple[str, ...]:
        """What a split gives each part its share of."""
        return tuple(f"{self.name}={name}" for name in self.classes)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """An index in `strata_names` for each of those labels, of which none is missing."""
        return labels.astype(np.int32)

    def summary(self, labels: np.ndarray) -> dict[str, float]:
        """What `check` shows of those labels, of which none is missing, beside the counts of their strata."""
        return {}

    def label_names(self, label: np.ndarray) -> tuple[str, ...]:
        return (self.classes[int(label)],) if label >= 0 else ()

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @classmethod
    def from_json(cls, described: dict[str, Any]) -> Self:
        values = {name: value for name, value in described.items() if name != "kind"}
        values.update(classes=tuple(values["classes"]), thresholds=tuple(values["thresholds"]))
        return cls(**values)
