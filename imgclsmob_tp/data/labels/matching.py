"""Matching a source's labels to a model's class list."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.labels.class_names import all_integers, in_class_order, is_integer
from imgclsmob_tp.data.labels.doubts import warn_of_doubtful_names
from imgclsmob_tp.data.source import Labels, Source
from imgclsmob_tp.data.views import Concatenation, Subset, View
from imgclsmob_tp.formats.record import Numbers
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.targets.label_sets import LabelSets
from model_zoo.weights.table import imagenet_classes

_SHARED = ", of the shared classes"


class Relabelled(View):
    """A source with labels that index `classes`. Those known now are checked now, and the rest as they are read."""

    def __init__(self, source: Source, classes: tuple[str, ...], owner: str, numbers: Numbers | None = None) -> None:
        super().__init__(source, Labels.of_classes(classes, None))
        self._owner, self._numbers = owner, numbers
        mapping = class_mapping(source.classes, classes, numbers)
        self._indices = dict(zip(source.classes, mapping.tolist(), strict=True))
        if source.is_indexed:
            sets, indices = source.labels.sets, source.labels.indices
            if (is_unknown := mapping[sets.labels] < 0).any():
                unknown = np.unique(sets.samples()[is_unknown])
                raise self._unknown(int(unknown[0]), f" ({len(unknown):,} in all)")
            self.labels = Labels.of_classes(classes, sets.mapped(mapping) if indices is None else mapping[indices])

    def label(self, index: int) -> int | np.ndarray:
        if self.is_indexed:
            return super().label(index)
        name = self._source.label_name(index)
        if name not in self._indices:
            self._indices[name] = int(class_mapping((name,), self.classes, self._numbers)[0])
        if self._indices[name] < 0:
            raise self._unknown(index)
        return self._indices[name]

    def _unknown(self, index: int, count: str = "") -> UserError:
        name = next(name for name in self._source.label_names(index) if self._indices[name] < 0)
        return UserError(
            f"{self.locate(index)} has the label {name!r}, which is not among the {len(self.classes):,} classes of "
            f"{self._owner} ({first_few(self.classes)}).{did_you_mean(name, self.classes)} "
            f"Correct or remove such images{count}, or use the right class list (--classes) or model."
        )


def relabel(source: Source, classes: tuple[str, ...], owner: str, numbers: Numbers | None = None) -> Source:
    """`source` under a class list. `owner` says whose classes they are, and `numbers` what training decided."""
    is_as_wanted = (source.classes == classes and source.is_indexed) or source.targets.is_named
    return source if is_as_wanted else Relabelled(source, classes, owner, numbers)


def without_unused_numbers(source: Source) -> Source:
    """Readers take labels that are numbers for positions from 0. Unless the data lists its classes, they are names."""
    counts, classes = source.class_counts(), source.classes
    if counts is None or counts.all() or source.details.declared or classes != tuple(map(str, range(len(classes)))):
        return source
    return Relabelled(source, tuple(classes[index] for index in np.flatnonzero(counts).tolist()), source.name, "names")


def joined_by_class(sources: Sequence[Source]) -> Source:
    """Several indexed sources as one, in which the classes of one name are one class."""
    if len(sources) == 1:
        return sources[0]
    kinds = {all_integers(source.classes): source for source in sources if source.classes}
    if len(kinds) > 1:
        raise UserError(
            f"The labels of {kinds[True].name} are numbers, and those of {kinds[False].name} are names, so they cannot "
            "be matched. Say which class each number is with --classes FILE."
        )
    owners = {name: source.name for source in sources for name in source.classes}
    classes = sources[0].classes
    if any(set(source.classes) != set(owners) for source in sources):
        classes = tuple(in_class_order(owners))
        warn_of_doubtful_names(classes, owners.__getitem__)
    return Concatenation.joining([relabel(source, classes, "the data", "names") for source in sources])


def class_mapping(names: tuple[str, ...], classes: tuple[str, ...], numbers: Numbers | None = None) -> np.ndarray:
    """The index of each name in `classes`, or -1. A number means the same whichever other names are given."""
    by_name = {name: index for index, name in enumerate(classes)}
    if names == classes or not all_integers(names):
        return np.array([by_name.get(name, -1) for name in names], np.int32)
    by_value = {int(name): index for name, index in by_name.items() if is_integer(name)}
    if numbers is None:
        numbers = "names" if len(by_value) == len(classes) or _clashes(classes) else "places"
    if numbers == "places":
        # A class such as 747 among a hundred lies past every place, so it can only be meant by name.
        by_value |= {index: index for index in range(len(classes))}
        return np.array([by_value.get(int(name), -1) for name in names], np.int32)
    return np.array([by_name.get(name, by_value.get(int(name), -1)) for name in names], np.int32)


def numbers_are_ambiguous(classes: Sequence[str]) -> bool:
    """Whether the class list alone does not tell what an integer label means."""
    return not all_integers(classes) and any(is_integer(name) and int(name) != at for at, name in enumerate(classes))


def meaning_of_numbers(train: Source, classes: tuple[str, ...]) -> Numbers | None:
    """What the training labels say that integers mean in an ambiguous class list: names, wherever they all can be."""
    if not numbers_are_ambiguous(classes):
        return None
    counts = train.class_counts()
    used = train.classes if counts is None else tuple(train.classes[at] for at in np.flatnonzero(counts))
    return "places" if all_integers(used) and (class_mapping(used, classes, "names") < 0).any() else "names"


def training_classes(found: tuple[str, ...], start: tuple[str, ...], resuming: bool = False) -> tuple[str, ...]:
    """The starting model's class list if the data has just those classes, so that its head is kept."""
    if resuming and all_integers(found) and (class_mapping(found, start) >= 0).all():
        return start  # the run has called these numbers so from its start, even if some have no image
    if len(found) != len(start) or (all_integers(found) and start == imagenet_classes()):
        return found  # any data set may have 1,000 classes
    return start if len(set(class_mapping(found, start).tolist()) - {-1}) == len(start) else found


def _clashes(classes: Sequence[str]) -> bool:
    """Whether some number is the name of one class and the place of another."""
    return any(is_integer(name) and at != int(name) < len(classes) for at, name in enumerate(classes))


def within_classes(source: Source, classes: tuple[str, ...], numbers: Numbers | None) -> tuple[Source, np.ndarray]:
    """The samples that a model with those classes can get right, under its class list; and their indices.

    With several labels those are all, without the labels that it lacks.
    """
    mapping = class_mapping(source.classes, classes, numbers)
    indices = source.labels.indices
    kept = np.arange(len(source)) if indices is None else np.flatnonzero(mapping[indices] >= 0)
    if len(kept) < len(source):
        source = Subset(source, kept, source.name.removesuffix(_SHARED) + _SHARED)
    if isinstance(sets := source.labels.values, LabelSets):
        known = sets.mapped(np.where(mapping >= 0, np.arange(len(mapping)), -1))
        source = View(source, replace(source.labels, values=known))
    return relabel(source, classes, "the model", numbers), kept
