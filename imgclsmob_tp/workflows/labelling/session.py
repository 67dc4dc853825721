"""One labelling session: the labels, the features and the model that chooses the next images."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import GROUP
from imgclsmob_tp.data.splits.units import copies_in
from imgclsmob_tp.data.tables.writing import LABEL_SEPARATOR
from imgclsmob_tp.runs.models.label_settings import with_labelling_of_first_weights
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.names import DEFAULT_BACKBONE
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import declare_output, protect, unprotect
from imgclsmob_tp.workflows.features.backbone import with_default_backbone
from imgclsmob_tp.workflows.features.embedding import Features
from imgclsmob_tp.workflows.features.regression import Standardiser
from imgclsmob_tp.workflows.labelling import quality
from imgclsmob_tp.workflows.labelling.embedder import Embedder
from imgclsmob_tp.workflows.labelling.label_column import Answer, Label, LabelColumn
from imgclsmob_tp.workflows.labelling.learner import Examples, Learner
from imgclsmob_tp.workflows.labelling.notes import notes_path
from imgclsmob_tp.workflows.labelling.pool import Pool
from imgclsmob_tp.workflows.labelling.rounds import ALIKE, ANY, RANDOM, ColumnState, Offers, choose_round
from imgclsmob_tp.workflows.labelling.selection import most_alike
from imgclsmob_tp.workflows.labelling.store import Store

_IMAGES_A_RANDOM_ONE = 6
_MOST_FOR_SCALING = 4000
_MOST_OF_A_RARE_CLASS = 50
# `probe` needs these again to get the same features.
_OF_FEATURES = ("model", "resume", "model_code", "input_size", "input_width", "resize_inv_factor", "resize_mode")
_OF_PIXELS = ("pixel_range", "bands", "background")


class Session:
    """It is not safe for several threads, except that one may run the embedder."""

    def __init__(self, config: Config, labels: Path, ignore_labels: bool = False) -> None:
        check_paths(config, labels)
        self._given = config
        self.config = config = with_labelling_of_first_weights(with_default_backbone(config))
        config.check_combination()
        run_model_code(config)
        self.columns, self.pool = LabelColumn.all_of(config), Pool.open(config, labels, ignore_labels)
        self.embedder = Embedder(config, self.pool)
        protect(config.classes)
        if not (config.classes and labels.resolve() == Path(config.classes).expanduser().resolve()):
            unprotect(labels)  # it may be the data's own table
        declare_output("--labels", labels)
        declare_output("--labels", notes_path(labels))
        self.store = Store(labels, self.columns, self.pool, Options.of(config.data, lazy=False))
        self.unreadable: set[int] = set()  # found before the embedder comes to them
        self._scaling: tuple[int, Standardiser] | None = None
        self._learners: tuple[object, list[Learner | None]] | None = None

    def adopt_labels(self) -> None:
        self.store.adopt(read_class_file(Path(self.config.classes).expanduser()) if self.config.classes else ())

    def find_copies(self) -> np.ndarray:
        return copies_in(self.pool.source)

    def open_images(self) -> np.ndarray:
        """Those that still want a label. Of copies, only the first counts."""
        store, index, is_closed = self.store, self.pool.index, np.zeros(len(self.pool), bool)
        notes, closed = store.notes.images, list(self.unreadable)
        for file in {**store.rows, **notes}.keys() & index.keys():
            row, note = store.rows.get(file), notes.get(file)
            if (None not in row.label or bool(note and note.given)) if row else bool(note and note.aside):
                closed.append(index[file])
        is_closed[closed] = True
        if self.embedder.is_done and (features := self.embedder.features()):
            is_closed |= ~features.is_read
        has_label = np.zeros(len(self.pool), bool)
        has_label[store.copies[[image for image in closed if self.pool.files[image] in store.rows]]] = True
        waiting = np.flatnonzero(~is_closed & ~has_label[store.copies])
        return np.sort(waiting[np.unique(store.copies[waiting], return_index=True)[1]])

    def next_round(
        self, count: int, *, with_sample: bool, only_sample: bool = False, busy: Sequence[int] = ()
    ) -> Offers:
        """`busy` images, such as those on another tab's screen, are offered only if no others are left."""
        candidates, random = self.open_images(), np.random.default_rng(len(self.store.rows))
        if len(free := np.setdiff1d(candidates, busy)):
            candidates = free
        is_drawn = self.store.is_in_sample()[candidates] & with_sample
        sample, others = candidates[is_drawn], candidates[~is_drawn]
        sample = sample[np.argsort(self.pool.lots[sample], kind="stable")]
        wanted = count if only_sample else count // _IMAGES_A_RANDOM_ONE if self.store.rows else 0
        offers = {} if only_sample else self._chosen(others, count - min(wanted, len(sample)), random)
        return offers | dict.fromkeys(sample[: count - len(offers)].tolist(), RANDOM)

    def _chosen(self, candidates: np.ndarray, count: int, random: np.random.Generator) -> Offers:
        offers: Offers = {}
        if features := self.embedder.features():
            labelled = np.array([*self._labels(features, TRAIN)], np.int64)
            # A near-duplicate of a labelled image teaches nothing, and so comes last.
            near = self.store.near_copies
            embedded = candidates[features.is_read[candidates] & ~np.isin(near[candidates], near[labelled])]
            embedded = np.sort(embedded[np.unique(near[embedded], return_index=True)[1]])
            columns = [
                ColumnState(self.answers(features, number, TRAIN), learner)
                for number, learner in enumerate(self.learners(features))
            ]
            offers = choose_round(features.vectors, embedded, labelled, columns, count, random)
        if len(offers) < count:
            left = np.setdiff1d(candidates, list(offers))
            offers |= dict.fromkeys(left[np.argsort(-self.pool.lots[left])[: count - len(offers)]].tolist(), ANY)
        return offers

    def more_like(self, image: int, count: int, passed: Sequence[int] = ()) -> Offers:
        """If the image has a label that few others have, the search learns from all the labels."""
        features = self.embedder.features()
        if not (features and features.is_read[image]):
            raise UserError("This image has not been embedded yet. Try again in a moment.")
        labels, own = self._labels(features, TRAIN), self.store.entry(self.pool.files[image]).label
        examples = [row for row, label in labels.items() if label == own and row != image]
        others = [row for row, label in labels.items() if own and label != own]
        if len(examples) > _MOST_OF_A_RARE_CLASS:
            examples, others = [], []
        candidates = np.setdiff1d(self.open_images(), passed)
        candidates = candidates[features.is_read[candidates] & ~self.store.is_in_sample()[candidates]]
        found = most_alike(features.vectors, candidates, np.array([*examples, image]), np.array(others, int), count)
        return dict.fromkeys(found.tolist(), ALIKE)

    def suggestions(self, images: Sequence[int]) -> dict[int, Label]:
        features = self.embedder.features()
        if not features or not (rows := [image for image in images if features.is_read[image]]):
            return {}
        vectors = features.vectors[rows]
        columns = [own.answers(vectors) if own else [None] * len(rows) for own in self.learners(features)]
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
            self._learners = state, [Learner.fit(own.data, own.rows, standardise) if own else None for own in found]
        return self._learners[1]

    def quality(self) -> list[dict[str, Any]]:
        """For each column, the figures of `quality.measure`. Copies of a training image are not scored."""
        features, found = self.embedder.features(), []
        for number, column in enumerate(self.columns) if features else ():
            assert features is not None
            train, val = (self.answers(features, number, part) for part in (TRAIN, VAL))
            trained = set(self.store.units[list(train)].tolist())
            val = {row: answer for row, answer in val.items() if self.store.units[row] not in trained}
            examples = Examples.of(column, features.vectors, train | val)
            own = quality.unmeasured(len(train), len(val))
            if examples:
                rows = self._in_order_of_labelling(list(train)), np.array(list(val), np.int64)
                own = quality.measure(examples.data, *rows, self.store.units, self._standardiser(features))
            found.append(own | {"title": column.title})
        return found

    def _in_order_of_labelling(self, rows: list[int]) -> np.ndarray:
        """Rows that the page did not give may be sorted by class, so they come first, in a random order."""
        is_given = [bool(self.store.entry(self.pool.files[row]).note.given) for row in rows]
        ranks = np.where(is_given, 1 + np.arange(len(rows)), self.pool.lots[rows])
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
            sample = np.sort(rows[np.argsort(self.pool.lots[rows])[:_MOST_FOR_SCALING]])
            self._scaling = len(rows), Standardiser(features.vectors, sample)
        return self._scaling[1]

    def next_commands(self) -> dict[str, str]:
        """How to `probe` and to `train` on the labels file as it is now."""
        file, config, (first, *_) = self.store.file, self._given, self.columns
        flags = ["--train-data", str(file.path)]
        has_val = any(row.part == VAL for row in self.store.rows.values())
        flags += ["--split-column", file.split_title] if has_val else ["--val-fraction", "0.2"]
        flags += ["--group-column", GROUP] if self.pool.groups and GROUP in file.header else []
        flags += ["--multi-label", "--label-separator", LABEL_SEPARATOR] if first.takes_several else []
        for column, title in zip(self.columns, file.label_titles, strict=True):
            if column.is_named:
                flags += [
                    "--target",
                    f"{title}:{column.kind.kind}" + (f"={','.join(column.order)}" * bool(column.order)),
                ]
            elif title != column.title:
                flags += ["--label-column", title]

        def given(names: Sequence[str]) -> list[str]:
            return [word for name in names if (value := getattr(config, name)) for word in (flag(name), str(value))]

        flags += given(_OF_PIXELS) + given(_OF_FEATURES)
        network = [] if config.model or config.resume else ["--model", DEFAULT_BACKBONE]
        return {
            "probe": shlex.join(["imgclsmob-tp", "probe", *flags]),
            "train": shlex.join(["imgclsmob-tp", "train", "--config", "finetune", *network, *flags]),
        }


def check_paths(config: Config, labels: Path) -> None:
    if "data_dir" not in config.given():
        raise UserError("Name the images to label with --data-dir.")
    if labels.suffix.lower() != ".csv":
        raise UserError(f"--labels {labels} must be a .csv file. It is made if it is not there.")
    if labels.resolve() == Path(config.data_dir).expanduser().resolve():
        raise UserError(
            f"--data-dir and --labels are both {labels}. Give --data-dir the folder with the images, or give --labels "
            "a new file, which then starts with these labels."
        )
