"""Which of a model's answers belongs in each column of a competition's sample file."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

# From each target's logits, the cells of some columns by their names.
Fill = Callable[[Sequence[tuple[Target, np.ndarray]]], dict[str, list[str]]]


def submission_columns(
    targets: Targets, examples: Mapping[str, Collection[str]], sample: str, separator: str, asks_positive: bool
) -> list[Fill]:
    """`examples` has the sample's distinct cells in each column but that of the ids.

    A column is named for a target or for a class. A model with one target also fills a single column of any name.
    """
    fills: list[Fill] = []
    left = dict(examples)
    for number, target in enumerate(targets):
        by_class = {name: place for name in left if (place := _class_named(target, name)) is not None}
        is_only = len(targets.members) == len(examples) == 1 and not by_class
        if column := target.name if target.name in left else next(iter(left)) if is_only else None:
            cells = left.pop(column)
            if target.takes_positive and (asks_positive or _are_probabilities(cells, target)):
                place = 0 if target.is_first_positive else 1
                log.info("%s", printable(f"The column {column} gets the probability of {target.classes[place]}."))
                fills.append(partial(_probabilities, number, {column: place}))
            else:
                _check_labels(target, column, cells, sample)
                between = next((each for each in "|;," if any(each in cell for cell in cells)), separator)
                fills.append(partial(_labels, number, column, between))
        elif by_class:
            log.info("The columns %s get the probabilities of their classes.", printable(first_few(by_class)))
            if 1 < len(by_class) < len(target.classes) and not target.are_classes_independent:
                log.warning("%s lacks some of the model's classes, so its rows do not add up to 1.", sample)
            fills.append(partial(_probabilities, number, by_class))
            left = {name: cells for name, cells in left.items() if name not in by_class}
    if left:
        known = [name for target in targets for name in (target.name, *target.classes) if name]
        raise UserError(
            f"The model has no answer for the columns {first_few(left)} of {sample}. A column must be named for a "
            f"target or a class ({first_few(known, 10)}). Give a model that was trained on this competition's labels."
        )
    return fills


def _class_named(target: Target, column: str) -> int | None:
    """As `cat` is by cat, or by class_cat for the target `class`."""
    name = column if column in target.classes else column.removeprefix(f"{target.name or 'class'}_")
    return target.classes.index(name) if name in target.classes else None


def _are_probabilities(cells: Collection[str], target: Target) -> bool:
    """A placeholder such as 0.5 or 0.0 that is no class's name."""
    return all(re.fullmatch(r"0?\.[0-9]+|1\.0+", cell) and cell not in target.classes for cell in cells)


def _check_labels(target: Target, column: str, cells: Collection[str], sample: str) -> None:
    """A sample's cells are often placeholders, so a doubt about them is a warning."""
    words = f"The column {column} gets the predicted {'label' if target.classes else 'number'}."
    if target.takes_positive:
        words += f" For a probability instead, give --positive-class {target.positive_class}."
    log.info("%s", printable(words))
    strange = sorted(set(cells).difference(target.classes, [""]))
    if strange and target.classes and not target.are_classes_independent:
        log.warning(
            "%s has %s under %s, and the model's classes are %s. Check that the competition takes those names.",
            *map(printable, (sample, first_few(strange), column, first_few(target.classes))),
        )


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
