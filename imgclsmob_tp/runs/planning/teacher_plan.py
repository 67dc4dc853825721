"""The teacher and the unlabelled images of a distillation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import repeated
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
from imgclsmob_tp.runs.models.ensemble import LogitMap
from imgclsmob_tp.runs.models.names import canonical_name
from imgclsmob_tp.runs.models.weights import (
    choose_weights,
    first_weights_digest,
    naming_models,
    require_head,
)
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class TeacherPlan:
    """The teacher's answer is the mean of its members' answers."""

    members: list[tuple[WeightSource, LogitMap]]  # each with the map from its logits to the student's
    label: str
    identity: str


def plan_teacher(request: Config, student: ModelInfo) -> TeacherPlan:
    """Each member has every class of the student's, by name. Any further ones are passed over."""
    members, identities = [], []
    for naming in _naming_members(request):
        weights, name = choose_weights(naming), naming.resume or naming.model
        require_head(weights)
        theirs = Targets.of(weights.info)
        if not all(map(theirs.counterpart, Targets.of(student))):
            raise UserError(
                f"--teacher {name} was trained {theirs.flag_words}, unlike this run. Use a teacher of the same task."
            )
        mapping = LogitMap.between(weights.info, student)
        if missing := [own for own, column in zip(student.classes, mapping.columns, strict=True) if column < 0]:
            raise UserError(
                f"--teacher {name} lacks the classes {first_few(missing)}. "
                "Make a teacher for this data, as `probe` does."
            )
        members.append((weights, mapping))
        identities.append(first_weights_digest(naming) or canonical_name(str(name)))
    label = " + ".join([str(request.teacher), *repeated(request.ensemble)])
    return TeacherPlan(members, members[0][0].label if len(members) == 1 else label, " + ".join(identities))


def teacher_history(request: Config) -> History:
    """What any of its members has learnt from."""
    members = map(choose_weights, _naming_members(request))
    return reduce(History.with_teacher, (History.read(each.info.training, each.label) for each in members))


def _naming_members(request: Config) -> list[Config]:
    added = naming_models("--ensemble", repeated(request.ensemble), Config())
    return naming_models("--teacher", [str(request.teacher)], Config()) + added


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
