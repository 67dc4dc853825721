"""Opening a run on all its hosts: who writes which folder, which checkpoint counts, and whether all agree."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.source import digest
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.default_folder import default_folder
from imgclsmob_tp.runs.planning.lineage import with_history
from imgclsmob_tp.runs.planning.plan import Plan, make_plan
from imgclsmob_tp.runs.planning.resume import choose_lanes, differences, starting_position
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.planning.teacher_plan import with_unlabelled
from imgclsmob_tp.runs.recorded_settings import OUTPUT_FOLDERS
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runs.storage.checkpoint import Checkpoint
from imgclsmob_tp.runs.storage.run_folder import FolderInUse, ModelCopies, RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import declare_output, write_bytes


@contextmanager
def open_run(config: Config, inputs: RunInputs, cluster: Cluster) -> Iterator[Run]:
    launch_id = cluster.gather(secrets.token_hex(8))[0]
    folder = _choose_folder(config, inputs.own_model, cluster)
    copies = ModelCopies.of(config)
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
            own = folder.newest_checkpoint() if writes else None
            if own:
                folder.publish(own, copies)

        checkpoint, source = _newest(own, folder, cluster)
        seed = (checkpoint.record.identity if checkpoint else recorded).get("seed", secrets.randbits(31))
        seed = cluster.gather(seed)[0]
        with cluster.together():
            if checkpoint is None:
                folder.check_unused()
            inputs = with_unlabelled(with_history(inputs, config, checkpoint), config)
            lanes = choose_lanes(config, checkpoint, cluster.size, cluster.rank, inputs.train_size)
            plan = make_plan(config, seed, inputs, lanes, checkpoint)
            if writes:
                _declare_outputs(config, copies)
        _check_hosts_agree(plan, cluster)
        position = starting_position(plan, checkpoint, folder, launch_id)
        if checkpoint:
            is_behind = writes and (own is None or own.position.saves < checkpoint.position.saves)
            _catch_up(folder, checkpoint, is_behind, source, cluster, copies)
        yield Run(plan, position, folder, writes, checkpoint, inputs.data)


def _declare_outputs(config: Config, copies: ModelCopies) -> None:
    declare_output("--final-dir", copies.final_file)
    for name in OUTPUT_FOLDERS:
        if (chosen := getattr(config, name)) and (path := Path(chosen).expanduser()) != copies.final_file:
            declare_output(flag(name), path, is_folder=True)


def _choose_folder(config: Config, own_model: str | None, cluster: Cluster) -> RunFolder:
    with cluster.together():
        path, has_run = (config.save_dir, False) if config.save_dir else default_folder(config, cluster.size, own_model)
    found = [each for each in cluster.gather(str(path) if has_run else None) if each]
    return RunFolder(config.save_dir or (found[0] if found else path))


def _newest(own: Checkpoint | None, folder: RunFolder, cluster: Cluster) -> tuple[Checkpoint | None, int]:
    """The newest checkpoint on any host, and that host."""
    run_ids, saves = zip(*cluster.gather((own.position.run_id, own.position.saves) if own else ("", 0)), strict=True)
    if len(set(run_ids) - {""}) > 1:
        raise UserError(f"The hosts' folders {folder.path} hold different runs. Move the one to drop out of the way.")
    source = saves.index(max(saves))
    if min(saves) == max(saves):
        return own, source
    data = cluster.broadcast(own.to_bytes() if own and cluster.rank == source else b"", source)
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
    shared["the classes"] = digest(plan.classifier.info.classes) if plan.classifier else None
    first, *others = cluster.gather(plan.record.identity | shared)
    for rank, other in enumerate(others, start=1):
        if changes := differences(first, other):
            raise UserError(f"Ranks 0 and {rank} differ in {'; '.join(changes)}. Give all the same command and data.")
