"""The teacher and the unlabelled images of a distillation."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.layouts.walking import images_below
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes
from imgclsmob_tp.data.splits.learnt import group_hashes, is_learnt
from imgclsmob_tp.data.splits.look_alikes import find_look_alikes
from imgclsmob_tp.data.tables.input_columns import NO_COLUMNS
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import Chain, Subset
from imgclsmob_tp.formats.record import History, Learnt, no_hashes
from imgclsmob_tp.models.ensemble import LogitMap
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.names import canonical_name, first_weights_digest
from imgclsmob_tp.models.resolve import models_named
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect


@dataclass(frozen=True)
class TeacherPlan:
    """The teacher's answer is the mean of its members' answers."""

    members: list[tuple[Model, LogitMap]]  # each with the map from its logits to the student's
    label: str
    identity: str


def teacher_members(teacher: str | None, ensemble: str | None) -> list[Model]:
    added = [model for name in repeated(ensemble) for model in models_named("--ensemble", name)]
    return [*models_named("--teacher", teacher), *added] if teacher else []


def plan_teacher(members: Sequence[Model], label: str, student: Model) -> TeacherPlan:
    """Each member has every class of the student's, by name. Any further ones are passed over."""
    mapped, identities = [], []
    for member in members:
        assert member.names is not None
        member.require_head()
        name = member.names.resume or member.names.model
        if not all(map(member.targets.counterpart, student.targets)):
            raise UserError(
                f"--teacher {name} was trained {member.targets.flags_in_words}, unlike this run. "
                "Use a teacher of the same task."
            )
        taught, own = member.info.preprocessing.to_rgb, student.info.preprocessing.to_rgb
        if (taught.is_stack or own.is_stack) and taught.bands != own.bands:
            raise UserError(
                f"--teacher {name} takes other bands than this run, and would be shown the student's. "
                "Give the same --bands to both."
            )
        if set(member.input_specs) != set(student.input_specs):
            flags = shlex.join(f"--input-column={spec}" for spec in member.input_specs or [NO_COLUMNS])
            raise UserError(
                f"--teacher {name} takes other columns beside the image than this run, which could not match its "
                f"answers. Give {flags}, or make a teacher with this run's columns."
            )
        mapping = LogitMap.between(member, student)
        if missing := [
            label for label, column in zip(student.info.classes, mapping.columns, strict=True) if column < 0
        ]:
            raise UserError(
                f"--teacher {name} lacks the classes {first_few(missing)}. "
                "Make a teacher for this data, as `probe` does."
            )
        mapped.append((member, mapping))
        identities.append(first_weights_digest(member.names) or canonical_name(str(name)))
    return TeacherPlan(mapped, members[0].label if len(members) == 1 else label, " + ".join(identities))


def unlabelled_images(spec: str, data: Dataset, val: Source | None, history: History) -> Source:
    """Files that the data set has too are left out, and so is all that would give its held-out images away."""
    source = _open_unlabelled(spec, Options.of(data.settings, lazy=False))
    test = data.open_test(data.classes, data.numbers, is_logged=False)
    known = [part for part in (*data.parts.values(), test) if part]
    is_new = ~np.isin(_origins(source), np.concatenate([_origins(part) for part in known]))
    if history.separates_copies and (held_out := [part for part in (val, test) if part]):
        is_copy = is_new & _repeats_any(source, held_out, history.separates_look_alikes)
        if is_copy.any():
            log.warning(
                "%s images of --unlabelled are copies of validation or test images, or of their groups.",
                f"{is_copy.sum():,}",
            )
        is_new &= ~is_copy
    if not is_new.any():
        raise UserError(f"All the images of --unlabelled {spec} are in the data set. Leave it out.")
    if is_new.all():
        return source
    log.info("%s images of --unlabelled are in the data set, and are left out of it.", f"{(~is_new).sum():,}")
    return Subset(source, np.flatnonzero(is_new), source.name)


def _repeats_any(source: Source, parts: Sequence[Source], with_look_alikes: bool) -> np.ndarray:
    if not with_look_alikes:
        return is_learnt(source, Learnt.of(np.concatenate([content_hashes(part) for part in parts])))
    pictures = find_look_alikes(Chain([source, *parts], source.name)).firsts
    groups = Learnt.of(no_hashes(), groups=np.concatenate([group_hashes(part) for part in parts]))
    return np.isin(pictures[: len(source)], pictures[len(source) :]) | is_learnt(source, groups)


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
