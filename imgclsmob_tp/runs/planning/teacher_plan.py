"""The teacher and the unlabelled images of a distillation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.labels.matching import class_mapping
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.layouts.walking import images_below
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes, is_among
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runs.models.names import canonical_name
from imgclsmob_tp.runs.models.weights import choose_weights, first_weights_digest, naming_model, require_head
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class TeacherPlan:
    weights: WeightSource
    columns: np.ndarray  # the teacher's index of each of the student's classes
    factors: np.ndarray  # with `terms`, these put those logits on the student's scale
    terms: np.ndarray
    identity: str


def plan_teacher(name: str, student: ModelInfo) -> TeacherPlan:
    """It has every class of the student's, by name. Any further ones are passed over."""
    naming = naming_model("--teacher", name, Config())
    weights = choose_weights(naming)
    require_head(weights)
    ours, theirs = Targets.of(student), Targets.of(weights.info)
    if not all(map(theirs.counterpart, ours)):
        raise UserError(
            f"--teacher {name} was trained {theirs.flag_words}, unlike this run. Use a teacher of the same task."
        )
    scales = [target.logits_from(theirs.counterpart(target)) for target in ours for _ in range(target.width)]
    columns = class_mapping(student.classes, weights.info.classes, weights.info.training.get("numbers"))
    if missing := [own for own, column in zip(student.classes, columns, strict=True) if column < 0]:
        raise UserError(
            f"--teacher {name} lacks the classes {first_few(missing)}. Make a teacher for this data, as `probe` does."
        )
    factors, terms = np.array(scales, np.float32).T
    return TeacherPlan(weights, columns, factors, terms, first_weights_digest(naming) or canonical_name(name))


def teacher_history(name: str) -> History:
    weights = choose_weights(naming_model("--teacher", name, Config()))
    return History.read(weights.info.training, weights.label)


def with_unlabelled(inputs: RunInputs, config: Config) -> RunInputs:
    """Files that the data set has too are left out, and so are copies of its held-out images."""
    if not config.unlabelled:
        return inputs
    if inputs.train is None or inputs.data is None or inputs.history is None:
        raise UserError("unlabelled adds to the loader's images, which your own DataFlow replaces. Drop one.")
    source = _open_unlabelled(config.unlabelled, Options.of(config.data, lazy=False))
    test = inputs.data.open_test(inputs.classes, inputs.data.numbers, is_logged=False)
    known = [part for part in (*inputs.data.parts.values(), test) if part]
    is_new = ~np.isin(_origins(source), np.concatenate([_origins(part) for part in known]))
    held_out = [content_hashes(part) for part in (inputs.val, test) if part]
    if inputs.history.version > 1 and held_out:
        is_copy = is_new & is_among(source, np.setdiff1d(np.concatenate(held_out), np.uint64(0)))
        if is_copy.any():
            log.warning("%s images of --unlabelled are copies of validation or test images.", f"{is_copy.sum():,}")
        is_new &= ~is_copy
    if not is_new.any():
        raise UserError(f"All the images of --unlabelled {config.unlabelled} are in the data set. Leave it out.")
    if not is_new.all():
        log.info("%s images of --unlabelled are in the data set, and are left out of it.", f"{(~is_new).sum():,}")
        source = Subset(source, np.flatnonzero(is_new), source.name)
    history = inputs.history.with_images(source)
    return replace(inputs, unlabelled=source, history=history, train_size=inputs.train_size + len(source))


def _open_unlabelled(spec: str, options: Options) -> Source:
    """A folder of any depth or a manifest needs no labels. Shards are read as any data set, and theirs are ignored."""
    path = Path(spec).expanduser()
    if (path.is_file() and is_table_name(path.name)) or (path.is_dir() and next(images_below(path, spec), None)):
        return open_unlabelled([str(path.absolute())], options)
    source = DataSet(spec, options).open(TRAIN)
    protect(*source.files())
    return source


def _origins(source: Source) -> np.ndarray:
    return np.fromiter(map(hash, source.origins()), np.int64, len(source))
