"""Opening a run on all its hosts: who writes which folder, which checkpoint counts, and whether all agree."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.resolve import labelling_of
from imgclsmob_tp.formats.checkpoint import Checkpoint, differences
from imgclsmob_tp.formats.position import Position
from imgclsmob_tp.formats.run_folder import FolderInUse, ModelCopies, RunFolder
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.names import canonical_name
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import declare_output, write_bytes
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.training.default_folder import default_folder
from imgclsmob_tp.training.plan import Plan
from imgclsmob_tp.training.request import OUTPUT_FOLDERS

_WHAT_IS_VALIDATED = ("validation_data", "val_samples")
_WHAT_IS_READ = ("training_data", "validation_data", "unlabelled_data", "first_weights", "teacher_weights")


class OtherSettings(UserError):
    """A folder holds a run that was begun with other settings."""


class OtherInputs(OtherSettings):
    """A folder holds a run that was begun on other data, or from other weights."""

    def __init__(self, message: str, changes: str) -> None:
        super().__init__(message)
        self.changes = changes


@dataclass(frozen=True)
class Run:
    plan: Plan
    position: Position
    folder: RunFolder
    writes: bool  # of the hosts that share a folder, one writes it
    checkpoint: Checkpoint | None  # the one that this start continues from

    @property
    def log_path(self) -> Path:
        path = self.folder.path / (self.plan.settings.logging_file_name or "train.log")
        return path if self.writes else path.with_stem(f"{path.stem}.rank{self.plan.lanes.rank}")

    @property
    def finished(self) -> bool:
        settings = self.plan.settings
        return self.position.closed_epochs >= settings.num_epochs or self.position.is_out_of_patience(settings.patience)


@dataclass(frozen=True)
class HeldFolder:
    """A run's folder, which this start holds, and the newest checkpoint that any host has of it."""

    folder: RunFolder
    writes: bool
    checkpoint: Checkpoint | None
    source: int  # the rank that has that checkpoint
    is_behind: bool  # this host writes a folder that lacks it
    launch_id: str
    seed: int  # the run's own, or a new one


@contextmanager
def hold_folder(folder: RunFolder, copies: ModelCopies, cluster: Cluster) -> Iterator[HeldFolder]:
    launch_id = cluster.gather(secrets.token_hex(8))[0]
    with ExitStack() as locks:
        with cluster.together():
            if cluster.rank == 0:
                locks.enter_context(folder.locked(launch_id))
        writes = cluster.rank == 0
        with cluster.together(), suppress(FolderInUse):
            if not writes and folder.holder() != launch_id:
                locks.enter_context(folder.locked(launch_id))
                writes = True
        with cluster.together():
            if not writes and folder.holder() != launch_id:
                raise FolderInUse(folder.path)
            recorded = folder.settings() or {}
            local = folder.newest_checkpoint() if writes else None
            if local:
                folder.publish(local, copies)
        checkpoint, source = _newest(local, folder, cluster)
        with cluster.together():
            if checkpoint is None:
                folder.check_unused()
        seed = (checkpoint.run.identity if checkpoint else recorded).get("seed", secrets.randbits(31))
        is_behind = bool(writes and checkpoint and (local is None or local.position.saves < checkpoint.position.saves))
        yield HeldFolder(folder, writes, checkpoint, source, is_behind, launch_id, cluster.gather(seed)[0])


def start_run(held: HeldFolder, plan: Plan, cluster: Cluster) -> Run:
    copies = ModelCopies.of(plan.settings)
    with cluster.together():
        if held.writes:
            _declare_outputs(plan.settings, copies)
    _check_hosts_agree(plan, cluster)
    position = _starting_position(plan, held.checkpoint, held.folder, held.launch_id)
    if held.checkpoint:
        _catch_up(held.folder, held.checkpoint, held.is_behind, held.source, cluster, copies)
    return Run(plan, position, held.folder, held.writes, held.checkpoint)


def _starting_position(plan: Plan, checkpoint: Checkpoint | None, folder: RunFolder, new_id: str) -> Position:
    """Where this start takes up the run. Changes that would alter its result need --allow-changes."""
    if checkpoint is None:
        skipped_epochs = plan.settings.start_epoch - 1
        return Position(new_id, skipped_epochs * plan.steps_per_epoch, skipped_epochs, **plan.best._asdict())
    before, now = checkpoint.run.identity, plan.run.identity
    if plan.model.info.classes != checkpoint.info.classes:
        refusal = f"The data's classes are not those of the run in {folder.path}. Use another --save-dir."
        raise OtherInputs(refusal, "the classes")
    if changes := "; ".join(differences(before, now)):
        if not plan.settings.allow_changes:
            refusal = (
                f"{folder.path} holds a run with other settings or data: {changes}. "
                "Use another --save-dir for a new run, or --allow-changes to continue this one so."
            )
            has_other_inputs = differences(before, {name: now[name] for name in _WHAT_IS_READ})
            raise OtherInputs(refusal, changes) if has_other_inputs else OtherSettings(refusal)
        log.warning("Continuing with changes, under --allow-changes: %s.", changes)
    position = deepcopy(checkpoint.position)
    if (position.best_key, position.best_is_lowest) != plan.best or any(
        before.get(name) != now[name] for name in _WHAT_IS_VALIDATED
    ):
        log.warning("The earlier epochs' figures do not compare with those to come, so the best is chosen afresh.")
        (position.best_key, position.best_is_lowest), position.comparable_from = plan.best, len(position.metrics)
    # If an epoch now has another number of steps, go on from the same share of it.
    position.step = position.step * plan.steps_per_epoch // checkpoint.run.steps_per_epoch
    return position


def _declare_outputs(settings: Settings, copies: ModelCopies) -> None:
    declare_output("--final-dir", copies.final_file)
    for name in OUTPUT_FOLDERS:
        if (chosen := getattr(settings, name)) and (path := Path(chosen).expanduser()) != copies.final_file:
            declare_output(flag(name), path, is_folder=True)


def choose_folder(
    request: Settings, custom_model: str | None, first_weights: Callable[[], Model], cluster: Cluster
) -> RunFolder:
    """Without --save-dir, the default folder in which any host has the run."""
    path, has_run = Path(request.save_dir or ""), False
    with cluster.together():
        if not request.save_dir:
            labelling = {}
            with suppress(UserError):  # a run that continues no longer needs its first weights
                labelling = labelling_of(first_weights(), request.data) if request.resume and not custom_model else {}
            network = custom_model or (canonical_name(request.model) if request.model else first_weights().info.name)
            path, has_run = default_folder(request, cluster.size, network, labelling)
    found = [each for each in cluster.gather(str(path) if has_run else None) if each]
    return RunFolder(found[0] if found else path)


def _newest(local: Checkpoint | None, folder: RunFolder, cluster: Cluster) -> tuple[Checkpoint | None, int]:
    """The newest checkpoint on any host, and that host."""
    run_ids, saves = zip(
        *cluster.gather((local.position.run_id, local.position.saves) if local else ("", 0)), strict=True
    )
    if len(set(run_ids) - {""}) > 1:
        raise UserError(f"The hosts' folders {folder.path} hold different runs. Move the one to drop out of the way.")
    source = saves.index(max(saves))
    if min(saves) == max(saves):
        return local, source
    data = cluster.broadcast(local.to_bytes() if local and cluster.rank == source else b"", source)
    return Checkpoint.from_bytes(data, folder.checkpoints), source


def _catch_up(
    folder: RunFolder, checkpoint: Checkpoint, is_behind: bool, source: int, cluster: Cluster, copies: ModelCopies
) -> None:
    """Give a host whose own folder is new or stale the checkpoint and the run's models, so any host can be lost."""
    if not any(cluster.gather(is_behind)):
        return
    for path in (folder.best, folder.last):
        data = cluster.broadcast(path.read_bytes() if cluster.rank == source and path.exists() else b"", source)
        if is_behind and data:
            write_bytes(path, data)
    if is_behind:
        log.info("Took the newest checkpoint from rank %d.", source)
        folder.save(checkpoint)
        folder.publish(checkpoint, copies)


def _check_hosts_agree(plan: Plan, cluster: Cluster) -> None:
    shared = {name: getattr(plan.settings, name) for name in ("num_gpus", "accum_steps", "trainer", "allow_changes")}
    shared["class_list"] = digest(plan.model.info.classes)
    first, *others = cluster.gather(plan.run.identity | shared)
    for rank, other in enumerate(others, start=1):
        if changes := differences(first, other):
            raise UserError(f"Ranks 0 and {rank} differ in {'; '.join(changes)}. Give all the same command and data.")
