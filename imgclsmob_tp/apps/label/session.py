"""One labelling session: the labels, the features and the model that chooses the next images."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.apps.label import quality
from imgclsmob_tp.apps.label.csv_file import FILE
from imgclsmob_tp.apps.label.data_labels import copy_data_labels
from imgclsmob_tp.apps.label.embedder import Embedder
from imgclsmob_tp.apps.label.history import history_path
from imgclsmob_tp.apps.label.label_column import Answer, Label, LabelColumn, kind_flags
from imgclsmob_tp.apps.label.learner import Examples, Learner
from imgclsmob_tp.apps.label.notes import Notes, notes_path
from imgclsmob_tp.apps.label.pool import Pool, is_among_data
from imgclsmob_tp.apps.label.remembered_kinds import with_remembered_kinds
from imgclsmob_tp.apps.label.rounds import ALIKE, ANY, RANDOM, ColumnState, Offers, choose_round
from imgclsmob_tp.apps.label.selection import most_alike
from imgclsmob_tp.apps.label.store import Store
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.config.slices import DataSettings, Hardware, InputSettings
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import GROUP
from imgclsmob_tp.data.splits.units import copies_in
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.names import DEFAULT_BACKBONE
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import declare_output, protect, unprotect
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.tools.features.embedding import Features
from imgclsmob_tp.training.regression import Standardiser

_IMAGES_A_RANDOM_ONE = 6
_MOST_FOR_SCALING = 4000
_MOST_OF_A_RARE_CLASS = 50


@dataclass(frozen=True)
class LabellingRequest:
    model: Model
    data: DataSettings  # as they were given
    data_of_model: DataSettings  # with the columns and kinds that the model was trained on
    inputs: InputSettings
    hardware: Hardware
    precision: str
    passed_on: Mapping[str, object]  # the settings that `probe` needs again to get the same features


class Session:
    """It is not safe for several threads, except that one may run the embedder."""

    def __init__(
        self, request: LabellingRequest, labels: Path, ignore_labels: bool = False, may_write: bool = True
    ) -> None:
        """With `may_write`, the caller holds the file's lock."""
        self._ignores_labels, self._passed_on, notes = ignore_labels, request.passed_on, Notes.read(notes_path(labels))
        settings = with_remembered_kinds(request.data, labels, notes) if notes.kinds else request.data_of_model
        self.settings, self.columns = settings, LabelColumn.all_of(settings.target, settings.multi_label)
        self.pool = Pool.open(settings, labels, ignore_labels or notes.follows_data_labels is False)
        self.embedder = Embedder(request.model, request.inputs, request.hardware, request.precision, self.pool)
        protect(settings.classes)
        if not (settings.classes and labels.resolve() == Path(settings.classes).expanduser().resolve()):
            unprotect(labels)  # it may be the data's own table
        for path in (labels, notes_path(labels), history_path(labels)):
            declare_output("--labels", path)
        self.store = Store(labels, self.columns, self.pool, Options.of(settings, lazy=False), notes, may_write)
        self.unreadable: set[int] = set()  # found before the embedder comes to them
        self._scaling: tuple[int, Standardiser] | None = None
        self._learners: tuple[object, list[Learner | None]] | None = None

    def adopt_labels(self) -> None:
        """Copy the data's own labels into the file, and remember how it is read."""
        listed = read_class_file(Path(self.settings.classes).expanduser()) if self.settings.classes else ()
        is_inside = is_among_data(self.store.file.path, self.settings.data_dir)
        copy_data_labels(self.store, listed, self._ignores_labels, is_inside)
        self.store.save_notes()

    def find_copies(self) -> np.ndarray:
        return copies_in(self.pool.source)

    def open_images(self, column: int | None = None) -> np.ndarray:
        """Those that still want a label in that column, or in any. Of copies, only the first counts."""
        store, index, copies = self.store, self.pool.index, self.store.parts.copies
        is_closed, has_label = np.zeros(len(self.pool), bool), np.zeros(len(self.pool), bool)
        columns = slice(None) if column is None else slice(column, column + 1)
        labelled = [index[file] for file, row in store.rows.items() if file in index and None not in row.label[columns]]
        has_label[copies[labelled]] = True
        aside = [file for file in store.notes.images if store.entry(file).aside]
        is_closed[[*self.unreadable, *(index[file] for file in (*aside, *store.missing) if file in index)]] = True
        if self.embedder.is_done and (features := self.embedder.features()):
            is_closed |= ~features.is_read
        waiting = np.flatnonzero(~is_closed & ~has_label[copies])
        return np.sort(waiting[np.unique(copies[waiting], return_index=True)[1]])

    def next_round(
        self,
        count: int,
        *,
        with_sample: bool,
        only_sample: bool = False,
        busy: Sequence[int] = (),
        column: int | None = None,
    ) -> Offers:
        """`busy` images, such as those on another tab's screen, are offered only if no others are left.

        For one `column`, the images that have labels in the other columns come first.
        """
        candidates, random = self.open_images(column), np.random.default_rng(len(self.store.rows))
        if len(free := np.setdiff1d(candidates, busy)):
            candidates = free
        index = self.pool.index
        is_begun = np.isin(candidates, [index[file] for file in self.store.rows if file in index]) & (
            column is not None
        )
        is_drawn = self._is_in_sample()[candidates] & with_sample
        order = np.lexsort((self.pool.random_ranks[candidates], ~is_begun))
        sample = candidates[order[is_drawn[order]]]
        wanted = count if only_sample else count // _IMAGES_A_RANDOM_ONE if self.store.rows else 0
        offers: Offers = {}
        for others in () if only_sample else (candidates[~is_drawn & is_begun], candidates[~is_drawn & ~is_begun]):
            if len(others) and (places := count - min(wanted, len(sample)) - len(offers)):
                offers |= self._chosen(others, places, column, random)
        return offers | dict.fromkeys(sample[: count - len(offers)].tolist(), RANDOM)

    def _is_in_sample(self) -> np.ndarray:
        return self.store.parts.is_in_sample(self.store.rows, not self.store.notes.has_own_validation)

    def _chosen(self, candidates: np.ndarray, count: int, column: int | None, random: np.random.Generator) -> Offers:
        offers: Offers = {}
        if features := self.embedder.features():
            columns = [
                ColumnState(self.answers(features, number, TRAIN), learner)
                for number, learner in enumerate(self.learners(features))
                if column in (None, number)
            ]
            labelled = np.array(
                [row for row in columns[0].answers if all(row in column.answers for column in columns)], np.int64
            )
            # A near-duplicate of a labelled image teaches nothing, and so comes last.
            near = self.store.parts.near_copies
            embedded = candidates[features.is_read[candidates] & ~np.isin(near[candidates], near[labelled])]
            embedded = np.sort(embedded[np.unique(near[embedded], return_index=True)[1]])
            offers = choose_round(features.vectors, embedded, labelled, columns, count, random)
        if len(offers) < count:
            left = np.setdiff1d(candidates, list(offers))
            offers |= dict.fromkeys(
                left[np.argsort(-self.pool.random_ranks[left])[: count - len(offers)]].tolist(), ANY
            )
        return offers

    def more_like(self, image: int, count: int, passed: Sequence[int] = (), column: int = 0) -> Offers:
        """If the image has a label in that column that few others have, the search learns from all the labels."""
        features = self.embedder.features()
        if not (features and features.is_read[image]):
            raise UserError("This image has not been embedded yet. Try again in a moment.")
        labels, label = self.answers(features, column, TRAIN), self.store.entry(self.pool.files[image]).label
        own = label[column] if label else None
        examples = [row for row, answer in labels.items() if answer == own and row != image]
        others = [row for row, answer in labels.items() if own is not None and answer != own]
        if len(examples) > _MOST_OF_A_RARE_CLASS:
            examples, others = [], []
        candidates = np.setdiff1d(self.open_images(column), [*passed, image])
        candidates = candidates[features.is_read[candidates] & ~self._is_in_sample()[candidates]]
        found = most_alike(features.vectors, candidates, np.array([*examples, image]), np.array(others, int), count)
        return dict.fromkeys(found.tolist(), ALIKE)

    def suggestions(self, images: Sequence[int]) -> dict[int, Label]:
        features = self.embedder.features()
        if not features or not (rows := [image for image in images if features.is_read[image]]):
            return {}
        vectors = features.vectors[rows]
        columns = [learner.answers(vectors) if learner else [None] * len(rows) for learner in self.learners(features)]
        return dict(zip(rows, zip(*columns, strict=True), strict=True))

    def learners(self, features: Features) -> list[Learner | None]:
        """They are fitted to the training rows alone."""
        state = (self.store.revision, len(features.rows))
        if self._learners is None or self._learners[0] != state:
            found = [
                Examples.of(column, features.vectors, self.answers(features, number, TRAIN))
                for number, column in enumerate(self.columns)
            ]
            standardise = self._standardiser(features)
            self._learners = (
                state,
                [Learner.fit(learner.data, learner.rows, standardise) if learner else None for learner in found],
            )
        return self._learners[1]

    def quality(self) -> list[dict[str, Any]]:
        """For each column, the figures of `quality.measure`. Copies of a training image are not scored."""
        features, found = self.embedder.features(), []
        for number, column in enumerate(self.columns) if features else ():
            assert features is not None
            train, val = (self.answers(features, number, part) for part in (TRAIN, VAL))
            trained = set(self.store.parts.units[list(train)].tolist())
            val = {row: answer for row, answer in val.items() if self.store.parts.units[row] not in trained}
            examples = Examples.of(column, features.vectors, train | val)
            figures = quality.unmeasured(len(train), len(val))
            if examples:
                rows = self._in_order_of_labelling(list(train)), np.array(list(val), np.int64)
                figures = quality.measure(examples.data, *rows, self.store.parts.units, self._standardiser(features))
            found.append(figures | {"title": column.title})
        return found

    def _in_order_of_labelling(self, rows: list[int]) -> np.ndarray:
        """Rows that the page did not give may be sorted by class, so they come first, in a random order."""
        is_given = [self.store.history.is_from_page(self.pool.files[row]) for row in rows]
        ranks = np.where(is_given, 1 + np.arange(len(rows)), self.pool.random_ranks[rows])
        return np.array(rows, np.int64)[np.argsort(ranks)]

    def answers(self, features: Features, column: int, part: str | None = None) -> dict[int, Answer]:
        labels = self._labels(features, part).items()
        return {row: answer for row, label in labels if (answer := label[column]) is not None}

    def _labels(self, features: Features, part: str | None) -> dict[int, Label]:
        """Of the embedded images of one part, or of all."""
        index, is_read = self.pool.index, features.is_read.tolist()
        return {
            image: row.label
            for file, row in self.store.rows.items()
            if part in (None, row.part or TRAIN) and (image := index.get(file)) is not None and is_read[image]
        }

    def _standardiser(self, features: Features) -> Standardiser:
        """It is made again each time that the embedded images have doubled, and when all are there."""
        rows = features.rows
        enough = len(rows) if self.embedder.is_done else len(rows) // 2
        if self._scaling is None or self._scaling[0] < enough:
            sample = np.sort(rows[np.argsort(self.pool.random_ranks[rows])[:_MOST_FOR_SCALING]])
            self._scaling = len(rows), Standardiser(features.vectors, sample)
        return self._scaling[1]

    @property
    def has_saved_validation(self) -> bool:
        return self.store.is_split and any(row.part == VAL for row in self.store.rows.values())

    def next_commands(self) -> dict[str, str]:
        """How to `probe` and to `train` on the labels file as it is now."""
        file, root, (first, *_) = self.store.file, self.settings.image_root, self.columns
        flags = ["--train-data", str(file.path)]
        has_val = self.has_saved_validation
        flags += ["--split-column", file.split_title] if self.store.is_split else []
        flags += [] if has_val else ["--val-fraction", "0.2"]
        flags += ["--group-column", GROUP] if self.pool.groups and GROUP in file.header else []
        flags += kind_flags(
            [replace(column, title=title) for column, title in zip(self.columns, file.label_titles, strict=True)]
        )
        flags += ["--label-separator", LABEL_SEPARATOR] if first.takes_several else []
        # Another program's column may have a usual name too, such as `class` or `path`.
        has_others = bool({*file.header} - {file.image_title, *file.label_titles, file.split_title, GROUP})
        flags += ["--image-column", file.image_title] if has_others or file.image_title != FILE else []
        if not first.is_named and (has_others or file.label_titles != [first.title]):
            flags += ["--label-column", file.label_titles[0]]
        flags += ["--image-root", root] if root and file.needs_search else []
        flags += [word for name, value in self._passed_on.items() if value for word in (flag(name), str(value))]
        network = [] if self._passed_on["model"] or self._passed_on["resume"] else ["--model", DEFAULT_BACKBONE]
        return {
            "probe": shlex.join(["imgclsmob-tp", "probe", *flags]),
            "train": shlex.join(["imgclsmob-tp", "train", "--config", "finetune", *network, *flags]),
        }
