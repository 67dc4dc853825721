"""Matching a source's labels to a model's class list."""

import numpy as np

from imgclsmob_tp.data.class_names import all_integers
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import View
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few


class Relabelled(View):
    """A source with labels that index `classes`. Those known now are checked now, and the rest as they are read."""

    def __init__(self, source: Source, classes: tuple[str, ...], owner: str) -> None:
        super().__init__(source)
        self.classes, self._owner = classes, owner
        mapping = class_mapping(source.classes, classes)
        self._places = dict(zip(source.classes, mapping.tolist(), strict=True))
        if source.labels is not None:
            self.labels = mapping[source.labels]
            if len(unknown := np.flatnonzero(self.labels < 0)):
                raise self._unknown(int(unknown[0]), f" ({len(unknown):,} in all)")

    def label(self, index: int) -> int:
        if self.labels is not None:
            return int(self.labels[index])
        name = self._source.label_name(index)
        if name not in self._places:
            self._places[name] = int(class_mapping((name,), self.classes)[0])
        if self._places[name] < 0:
            raise self._unknown(index)
        return self._places[name]

    def _unknown(self, index: int, count: str = "") -> UserError:
        name = self._source.label_name(index)
        return UserError(
            f"{self.locate(index)} has the label {name!r}, which is not among the {len(self.classes):,} classes of "
            f"{self._owner} ({first_few(self.classes)}).{did_you_mean(name, self.classes)} "
            f"Correct or remove such images{count}, or use the right class list (--classes) or model."
        )


def relabel(source: Source, classes: tuple[str, ...], owner: str) -> Source:
    """`source` under a class list. `owner` says whose classes they are."""
    return source if source.classes == classes and source.labels is not None else Relabelled(source, classes, owner)


def class_mapping(names: tuple[str, ...], classes: tuple[str, ...]) -> np.ndarray:
    """The place of each name in `classes`, or -1. Integers are places, unless the classes are named by numbers."""
    places = {name: place for place, name in enumerate(classes)}
    if not all_integers(names) or all(name in places for name in names):
        return np.array([places.get(name, -1) for name in names], np.int32)
    named_by_numbers = all_integers(classes)
    numbers = {int(name) if named_by_numbers else place: place for name, place in places.items()}
    return np.array([numbers.get(int(name), -1) for name in names], np.int32)


def training_classes(found: tuple[str, ...], start: tuple[str, ...]) -> tuple[str, ...]:
    """The starting model's class list if the data has just those classes, so that its head is kept."""
    if len(found) == len(start) and len(set(class_mapping(found, start).tolist()) - {-1}) == len(start):
        return start
    return found
