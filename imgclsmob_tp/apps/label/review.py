"""The audit's findings, less those that a person has already decided."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.apps.label.label_column import Answer
from imgclsmob_tp.apps.label.learner import Examples
from imgclsmob_tp.apps.label.notes import DISCARDED
from imgclsmob_tp.apps.label.session import Session
from imgclsmob_tp.apps.label.store import Store
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.tools.audit.duplicates import find_duplicates
from imgclsmob_tp.tools.audit.label_errors import find_label_errors
from imgclsmob_tp.tools.audit.outliers import find_outliers, neighbour_distances
from imgclsmob_tp.tools.features.embedding import Features

_LEAST_LABELS = 10


class Suspect(NamedTuple):
    image: int
    column: int
    given: Answer
    likelier: Answer
    score: float


class Size(NamedTuple):
    width: int
    height: int
    bytes: int


@dataclass(frozen=True)
class Survey:
    """What the audit finds without any label. It is made once, when all images are embedded."""

    features: Features
    duplicates: list[tuple[int, int]]
    outliers: list[int]
    folds: Folds

    @classmethod
    def of(cls, session: Session, features: Features) -> Survey:
        source, distances = session.pool.source, neighbour_distances(features)
        workers, parts = machine.worker_count(session.settings.num_data_workers), np.zeros(len(source), int)
        pairs = find_duplicates(source, features, float(np.median(distances)), parts, session.embedder.to_rgb, workers)
        return cls(features, pairs, features.rows[find_outliers(distances)].tolist(), Folds.of(source, pairs))

    def suspects(self, examples: list[Examples | None], answers: list[dict[int, Answer]]) -> list[Suspect]:
        """The likeliest first. It may take seconds, and reads nothing that a session changes."""
        found = []
        for column, column_examples in enumerate(examples):
            if (
                column_examples
                and len(column_examples.rows) >= _LEAST_LABELS
                and any(self.folds.pairs(rows := np.sort(column_examples.rows)))
            ):
                (doubts,) = find_label_errors(
                    [column_examples.data], rows, self.folds, {0: column_examples.data.vectors.shape[1]}
                )
                found += [
                    Suspect(image, column, answers[column][image], likelier, float(doubts.scores[image]))
                    for image, likelier in doubts.suggestions.items()
                ]
        return sorted(found, key=lambda each: -each.score)

    def open_duplicates(self, store: Store) -> list[tuple[int, int]]:
        files, found = store.pool.files, []
        for first, second in self.duplicates:
            entries = [store.entry(files[image]) for image in (first, second)]
            is_kept = files[second] in entries[0].note.kept or files[first] in entries[1].note.kept
            is_gone = not store.missing.isdisjoint((files[first], files[second]))
            if not (is_kept or is_gone) and all(entry.aside != DISCARDED for entry in entries):
                found.append((first, second))
        return found

    def open_outliers(self, store: Store) -> list[int]:
        entries = {image: store.entry(store.pool.files[image]) for image in self.outliers}
        return [
            image
            for image, entry in entries.items()
            if entry.aside != DISCARDED and store.pool.files[image] not in entry.note.kept
        ]


def open_suspects(suspects: list[Suspect], store: Store) -> list[Suspect]:
    """Those whose label is still the same, and has not been confirmed."""

    def is_open(suspect: Suspect) -> bool:
        entry = store.entry(store.pool.files[suspect.image])
        confirmed = (entry.note.confirmed or {}).get(store.columns[suspect.column].title)
        return bool(entry.label and entry.label[suspect.column] == suspect.given) and confirmed != list(suspect.given)

    return list(filter(is_open, suspects))


def size_of(session: Session, image: int) -> Size:
    try:
        content = session.pool.source.read(image)
        encoded = EncodedImage(content, session.embedder.to_rgb)
    except UnreadableImage:
        return Size(0, 0, 0)
    return Size(encoded.width, encoded.height, len(content))


def better_first(store: Store, sizes: dict[int, Size]) -> list[int]:
    """Of near-duplicates: the one with more pixels, then the less compressed one, then the one that is trained on."""

    def worth(image: int) -> tuple[int, int, bool, bool]:
        entry, size = store.entry(store.pool.files[image]), sizes[image]
        return size.width * size.height, size.bytes, bool(entry.label), entry.part == TRAIN

    return sorted(sizes, key=worth, reverse=True)
