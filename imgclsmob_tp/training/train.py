"""`imgclsmob_tp.train`. TensorFlow loads only once the input is known to be good."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.merging import S
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.evaluation.reports.runs_page import TrainResult
from imgclsmob_tp.formats.run_folder import ModelCopies
from imgclsmob_tp.models.exports.formats import refuse_export
from imgclsmob_tp.models.resolve import Purpose, resolve_model, run_model_code
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.hosts import Cluster, Hosts, find_hosts
from imgclsmob_tp.runtime.logs import formatted, log, log_file
from imgclsmob_tp.runtime.outputs import guarded, remove
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.training.custom import CustomPieces
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.final_test import FinalTest
from imgclsmob_tp.training.plan import make_plan, starting_model
from imgclsmob_tp.training.request import keeping, record_settings, training_request
from imgclsmob_tp.training.startup import Run, choose_folder, hold_folder, start_run
from imgclsmob_tp.training.trackers.tracking import check_tracker, tracking

if TYPE_CHECKING:
    from tensorpack import Callback, DataFlow, Inferencer, ModelDesc, MonitorBase


@guarded()
def train(
    config: Config,
    model: ModelDesc | None = None,
    dataflow: DataFlow | None = None,
    callbacks: Sequence[Callback] = (),
    val_dataflow: DataFlow | None = None,
    inferencers: Sequence[Inferencer] = (),
    monitors: Sequence[MonitorBase] = (),
    *,
    tests: bool = True,
) -> TrainResult:
    """Start or continue the run that `config` describes, with those of tensorpack's pieces that are given.

    Without `tests`, the test part is not scored at the end, as suits one of many runs that you will choose among.
    """
    for name in (config.resume, config.teacher, *repeated(config.ensemble)):
        refuse_export(name)
    request = training_request(config)
    if request.ensemble and not request.teacher:
        raise UserError("In training, --ensemble adds models to --teacher. Give the first model as --teacher.")
    request.check_combination()
    check_tracker(request.tracker)
    hosts, named_folder = find_hosts(request.hosts, request.rank), Path(request.save_dir or "").expanduser()
    with log_file() as start_log, _temporary_folder_if_fake(request) as request, ExitStack() as until_scored:
        run_model_code(request.model_code)
        pieces = TensorpackPieces.of(model, dataflow, val_dataflow, callbacks, inferencers, monitors)
        custom = pieces.facts()
        if request.batch_size is None and custom.batch_size:
            request = replace(request, batch_size=custom.batch_size)
        custom.check(request)
        with _joined(request, hosts) as cluster, _opened_run(request, custom, cluster) as run:
            folder = run.folder
            final_test = FinalTest(run)
            with cluster.together():
                final_test.check()
            if run.finished:
                log.info(
                    f"The run in {folder.path} is finished, so there is nothing to do. --attempt or another --save-dir "
                    f"starts a fresh one; --resume {folder.path} --allow-changes --num-epochs N extends it."
                )
                until_scored.enter_context(tracking(run))
            else:
                load_tensorflow()
                from imgclsmob_tp.training.engine.launcher import Launcher

                with cluster.together():
                    profile_folder = (named_folder if request.fake_data else folder.path) / "profile"
                    launcher = Launcher(run, cluster, pieces, profile_folder)
                    start_log(run.log_path)
                    if run.writes:
                        record_settings(run.plan.request, run.plan.settings, folder)
                        remove(folder.test)  # it is of a model that may be replaced now
                until_scored.enter_context(tracking(run))
                with folder.noting_failure() if run.writes else nullcontext():
                    launcher.launch()
            _log_outcome(run)
        if tests:
            final_test.score()  # the other hosts have left, so none of them waits for this
    return TrainResult(folder.path, run.position.metrics)


@contextmanager
def _opened_run(request: Settings, custom: CustomPieces, cluster: Cluster) -> Iterator[Run]:
    """The model and the data are resolved once the checkpoint is known, since its record decides both."""
    first_weights = cache(partial(resolve_model, request, Purpose.TRAIN))
    folder = choose_folder(request, custom.model, first_weights, cluster)
    with hold_folder(folder, ModelCopies.of(request), cluster) as held:
        with cluster.together():
            if held.checkpoint:
                request = keeping(request, held.checkpoint.run.request.kept_for(request), "run")
            start = starting_model(request, custom, held.checkpoint, first_weights)
            may_wait = custom.loads_training and custom.loads_validation and not request.balance_classes
            has_cases = request.pool_groups or start.record.pooling
            data = resolve_data(request, start, lazy=may_wait and not has_cases)
            plan = make_plan(request, start, data, custom, held.checkpoint, held.seed, cluster)
        yield start_run(held, plan, cluster)


def _log_outcome(run: Run) -> None:
    position, patience = run.position, run.plan.settings.patience
    if not (position.best_key and (best := position.best())):
        return
    title, style = title_and_format(position.best_key, run.plan.model.info)
    if position.is_out_of_patience(patience) and position.closed_epochs < run.plan.settings.num_epochs:
        log.info(f"Stopped early: the {title} has not improved within --patience {patience}. Raise that to go on.")
    figure = formatted(best[position.best_key], style)
    log.info(f"Best {title} {figure}, after epoch {best['epoch']}: {run.folder.best}")


@contextmanager
def _joined(request: Settings, hosts: Hosts | None) -> Iterator[Cluster]:
    if hosts is None:
        yield Cluster()
        return
    load_tensorflow()
    from imgclsmob_tp.runtime.devices import Devices
    from imgclsmob_tp.training.engine.distributed.collective import CollectiveCluster

    cluster = CollectiveCluster(hosts, Devices.choose(request.device, request.num_gpus), request.peer_timeout)
    with cluster.joined():
        yield cluster


@contextmanager
def _temporary_folder_if_fake(request: S) -> Iterator[S]:
    """Noise must never continue a real run, nor leave a model that looks like one."""
    if not request.fake_data:
        yield request
        return
    with tempfile.TemporaryDirectory() as folder:
        yield replace(request, save_dir=folder, epochs_dir=None, final_dir=None, tensorboard_dir=None, start_epoch=1)
