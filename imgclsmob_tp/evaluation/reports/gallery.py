"""The images of an evaluation's report, and the selections of them that its classes and cells lead to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.evaluation.reports.pages import THUMBNAIL_SIDE, shown_path, thumbnail
from imgclsmob_tp.evaluation.scoring import ScoredModel
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.metrics.base import UNKNOWN
from imgclsmob_tp.targets.metrics.label_set_predictions import LabelSetPredictions
from imgclsmob_tp.targets.metrics.suite import Suite
from model_zoo.weights.classes import readable_name

_FIRST = 24  # mistakes that are shown until a selection is chosen. Only these get heat maps, which are slow
_MOST_MISTAKES = 240  # that a page holds, so that it stays a few megabytes
_MOST_RIGHT = 6  # for each cell on the matrix's diagonal

Key = tuple[str, ...]  # nothing for all mistakes, a class for those about it, or a label and an answer for a cell


class Selection(NamedTuple):
    number: int
    shown: int
    total: int


class Gallery(NamedTuple):
    cards: list[dict[str, Any]]
    selections: dict[Key, Selection]  # those that have a card
    first: int  # how many cards are shown at the start


def gallery_of(scored: ScoredModel, target: int, listed: Sequence[Key], matrix_classes: Sequence[str]) -> Gallery:
    """If the page cannot hold all mistakes, the `listed` selections and the matrix's cells share its room."""
    suite, targets = scored.card.suites[target], len(scored.card.targets.members)
    mistakes, rows_of = suite.predictions.mistakes.tolist(), defaultdict[Key, list[int]](list)
    for row in mistakes:
        for key in _keys_of_mistake(suite, row):
            rows_of[key].append(row)
    first = mistakes[: _FIRST // min(2, targets)]
    cells = [(label, answer) for label in matrix_classes for answer in matrix_classes]
    in_turn = chain.from_iterable(zip_longest(*(rows_of.get(key, ()) for key in (*listed, *cells))))
    wanted = dict.fromkeys(row for row in chain(first, in_turn, mistakes) if row is not None)
    room = max(len(first), _MOST_MISTAKES // targets) if suite.classes else len(first)
    held = set(islice(wanted, room))
    rows = [row for row in mistakes if row in held]
    for name in matrix_classes:
        rows_of[name, name] = _right_rows(suite, name)
        rows += rows_of[name, name][:_MOST_RIGHT]

    cards = dict(zip(rows, _cards(scored, target, rows, len(first)), strict=True))
    selections: dict[Key, Selection] = {}
    for key, cell_rows in rows_of.items():
        if shown := [cards[row] for row in cell_rows if row in cards]:
            selections[key] = Selection(len(selections), len(shown), len(cell_rows))
            for card in shown:
                card["selections"].append(selections[key].number)
    return Gallery(list(cards.values()), selections, len(first))


def _keys_of_mistake(suite: Suite, row: int) -> list[Key]:
    if not suite.classes:
        return [()]
    if isinstance(suite.predictions, LabelSetPredictions):
        return [(), *((name,) for name in _wrong_classes(suite, row))]
    label, answer = (suite.classes[suite.predictions[column][row]] for column in ("label", "predicted"))
    return [(), (label,), (answer,), (label, answer)]


def _wrong_classes(suite: Suite, row: int) -> list[str]:
    """Of several labels, the surest wrong decision first. A suite without room for all scores knows only that one."""
    wrong: Iterable[int] = ()
    if suite.scores is not None:
        truth, chosen = suite.scores["truth"][row], suite.predictions.chosen(suite.scores["scores"][row])
        wrong = np.flatnonzero((truth != UNKNOWN) & (chosen != truth)).tolist()
    return [suite.classes[index] for index in dict.fromkeys([suite.mistake(row).class_index, *wrong])]


def _right_rows(suite: Suite, name: str) -> list[int]:
    """The least sure first."""
    predictions = suite.predictions
    rows = np.flatnonzero(predictions.right & (predictions["label"] == suite.classes.index(name)))
    return list(rows[np.argsort(predictions["confidence"][rows], kind="stable")].tolist())


def _cards(scored: ScoredModel, target: int, rows: Sequence[int], with_heat: int) -> list[dict[str, Any]]:
    source, steps, suite = scored.source, scored.model.info.preprocessing, scored.card.suites[target]
    has_label_sets = isinstance(suite.predictions, LabelSetPredictions)
    cards, inputs, classes = list[dict[str, Any]](), list[np.ndarray](), []
    for row in rows:
        index, mistake = int(suite.predictions["index"][row]), suite.mistake(row)
        image = EncodedImage(source.read(index), steps.to_rgb)
        if len(inputs) < with_heat:
            picture, *further = image.decode_threes()
            inputs.append(steps.resized(picture, *further))
            classes.append([mistake.class_index])
        else:
            picture = image.decode(max(1, max(image.width, image.height) // THUMBNAIL_SIDE))
        about = {"path": shown_path(source.locate(index)), "labels": source.label_names_for(index, target)}
        also_wrong = _wrong_classes(suite, row)[1:] if has_label_sets else []
        about |= {"also_wrong": first_few(map(readable_name, also_wrong))}
        cards.append(mistake._asdict() | about | {"picture": thumbnail(picture), "heatmap": None, "selections": []})
    for card, picture in zip(cards, _heat_pictures(scored, inputs, classes, target), strict=False):
        card["heatmap"] = thumbnail(picture)
    return cards


def _heat_pictures(
    scored: ScoredModel, inputs: list[np.ndarray], classes: list[list[int]], target: int
) -> list[Image.Image]:
    """They are few, so the CPU will do. A network that cannot give them still gets its report."""
    model, *others = scored.model.parts
    if not inputs or others or isinstance(model.weights, Export):
        return []
    load_tensorflow()
    from imgclsmob_tp.models.heatmaps import HeatMaps
    from imgclsmob_tp.models.overlays import overlay
    from imgclsmob_tp.runtime.devices import Devices

    try:
        with HeatMaps(model, Devices("CPU", 1)) as heatmaps:
            return list(map(overlay, inputs, heatmaps(np.stack(inputs), classes, target)))
    except UserError as error:
        log.info("The report has no heat maps: %s", error)
        return []
