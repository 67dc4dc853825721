"""Which of a model's answers belongs in each column of a competition's sample file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.cell_numbers import number_in
from imgclsmob_tp.targets.positive_class import class_named_by, no_positive_class, words_in
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

# From each target's logits, the cells of some columns by their names.
Fill = Callable[[Sequence[tuple[Target, np.ndarray]]], dict[str, list[str]]]

_PROBABILITY_WORDS = {
    "p",
    "prob",
    "proba",
    "probs",
    "probability",
    "probabilities",
    "score",
    "confidence",
    "likelihood",
}
_WORDS_BESIDE_A_CLASS = _PROBABILITY_WORDS | {"class", "label", "is", "has", "of", "pred", "predicted"}
_LABEL_WORDS = {"label", "labels", "class", "category", "species", "name"}


class Subject(NamedTuple):
    """What a row is about, in a sample that has several rows for each image."""

    target: int
    place: int | None = None  # of a class among the target's


def subjects_of(targets: Targets) -> dict[str, Subject]:
    """By the names that a sample may give them: those of the targets, or else of the one target's classes."""
    subjects = {target.name: Subject(number) for number, target in enumerate(targets) if target.name}
    if len(targets.members) > 1:
        return subjects
    return {name: Subject(0, place) for place, name in enumerate(targets.first.classes)} | subjects


class SubmissionColumns:
    """`separator` stands between several labels, unless the sample shows another."""

    def __init__(self, targets: Targets, sample: str, separator: str, asks_positive: bool) -> None:
        self._targets, self._sample, self._separator, self._asks_positive = targets, sample, separator, asks_positive
        self._said: set[str] = set()

    def fills(self, examples: Mapping[str, Collection[str]], subject: Subject | None = None) -> list[Fill]:
        """`examples` has the distinct cells in each column that takes an answer, for the rows with that subject.

        A column is named for a target or for a class. A single target also fills a single column of any name.
        """
        if subject and subject.place is not None:
            self._refuse_columns(list(examples)[1:])
            self._say(f"The column {next(iter(examples))} gets the probability of the class that each row names.")
            return [partial(_probabilities, subject.target, dict.fromkeys(examples, subject.place))]
        numbers = [subject.target] if subject else range(len(self._targets.members))
        fills: list[Fill] = []
        left = dict(examples)
        for number in numbers:
            target = self._targets.members[number]
            by_class = {name: place for name in left if (place := _class_named(target, name)) is not None}
            named = [name for name in left if target.name and words_in(name) == words_in(target.name)]
            is_only = len(numbers) == len(examples) == 1 and (target.takes_positive or not by_class)
            if column := target.name if target.name in left else next(iter(left if is_only else named), None):
                fills.append(self._one_column(number, column, left.pop(column)))
            elif by_class:
                self._say(f"The columns {first_few(by_class)} get the probabilities of their classes.")
                if 1 < len(by_class) < len(target.classes) and not target.are_classes_independent:
                    log.warning("%s lacks some of the model's classes, so its rows do not add up to 1.", self._sample)
                fills.append(partial(_probabilities, number, by_class))
                left = {name: cells for name, cells in left.items() if name not in by_class}
        self._refuse_columns(list(left))
        return fills

    def _one_column(self, number: int, column: str, cells: Collection[str]) -> Fill:
        target = self._targets.members[number]
        if target.takes_positive and (self._asks_positive or _takes_probabilities(target, column, cells)):
            if not (name := class_named_by(column, target.classes) or target.positive):
                raise no_positive_class(f"The column {column} of {self._sample} takes the probability of", target)
            self._say(f"The column {column} gets the probability of {name}.")
            return partial(_probabilities, number, {column: target.classes.index(name)})
        self._check_labels(target, column, cells)
        between = next((each for each in "|;," if any(each in cell for cell in cells)), self._separator)
        return partial(_labels, number, column, between)

    def _check_labels(self, target: Target, column: str, cells: Collection[str]) -> None:
        """A sample's cells are often placeholders, so a doubt about them is a warning."""
        words = f"The column {column} gets the predicted {'label' if target.classes else 'number'}."
        if target.takes_positive:
            words += f" For a probability instead, give --positive-class {target.positive_class}."
        self._say(words)
        strange = sorted(set(cells).difference(target.classes, [""]))
        if strange and target.classes and not target.are_classes_independent:
            log.warning(
                "%s has %s under %s, and the model's classes are %s. Check that the competition takes those names.",
                *map(printable, (self._sample, first_few(strange), column, first_few(target.classes))),
            )

    def _refuse_columns(self, columns: Sequence[str]) -> None:
        if columns:
            known = [name for target in self._targets for name in (target.name, *target.classes) if name]
            raise UserError(
                f"The model has no answer for the columns {first_few(columns)} of {self._sample}. A column must be "
                f"named for a target or a class ({first_few(known, 10)}). Remove the others, or give a model that was "
                "trained on this competition's labels."
            )

    def _say(self, words: str) -> None:
        """Once, however many subjects it holds for."""
        if words not in self._said:
            self._said.add(words)
            log.info("%s", printable(words))


def _class_named(target: Target, column: str) -> int | None:
    """As `cat` is by cat, Cat, class_cat and `P(cat)`, or by species_cat for the target `species`."""
    if column in target.classes:
        return target.classes.index(column)
    words, beside = words_in(column), _WORDS_BESIDE_A_CLASS.union(words_in(target.name))
    starts = [at for at in range(len(words)) if beside.issuperset(words[:at])]
    ends = [at for at in range(len(words), 0, -1) if beside.issuperset(words[at:])]
    by_words = _places_by_words(target.classes)
    places = next(filter(None, (by_words.get(tuple(words[start:end])) for start in starts for end in ends)), [])
    return places[0] if len(places) == 1 else None


@cache
def _places_by_words(classes: tuple[str, ...]) -> dict[tuple[str, ...], list[int]]:
    places: dict[tuple[str, ...], list[int]] = {}
    for place, name in enumerate(classes):
        if words := tuple(words_in(name)):
            places.setdefault(words, []).append(place)
    return places


def _takes_probabilities(target: Target, column: str, cells: Collection[str]) -> bool:
    """For one column and two classes. Its placeholders tell most, and where they are whole or empty, its title."""
    words, classes = set(words_in(column)), set(cells) & set(target.classes)
    shares = {cell for cell in cells if 0 <= number_in(cell.replace(",", ".")) <= 1} - classes
    if (words & _PROBABILITY_WORDS) - set(words_in(target.name)) or not all(cell in ("0", "1") for cell in shares):
        return True
    if not classes and class_named_by(column, target.classes):
        return True
    if any(cells):
        return False
    return all(name.isdigit() for name in target.classes) or words.isdisjoint([*_LABEL_WORDS, *words_in(target.name)])


def _probabilities(
    number: int, places: Mapping[str, int], parts: Sequence[tuple[Target, np.ndarray]]
) -> dict[str, list[str]]:
    """With all of a float32's digits, since a score such as the AUC turns on the order of values near 1."""
    target, logits = parts[number]
    scores = target.probabilities(numpy_ops, logits)
    return {name: [f"{score:.9g}" for score in scores[:, place].tolist()] for name, place in places.items()}


def _labels(
    number: int, column: str, separator: str, parts: Sequence[tuple[Target, np.ndarray]]
) -> dict[str, list[str]]:
    target, logits = parts[number]
    return {column: [separator.join(target.label_names(label)) for label in target.predicted_labels(logits)]}
