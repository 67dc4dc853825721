"""`imgclsmob_tp.train`. TensorFlow loads only once the input is known to be good."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.engine.input_opening import open_inputs
from imgclsmob_tp.engine.own_pieces import OwnPieces
from imgclsmob_tp.evaluation.final_test import FinalTest
from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.evaluation.reports.runs_page import TrainResult
from imgclsmob_tp.exports.formats import refuse_export
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.hosts import Hosts, find_hosts
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.recipe_choice import training_request
from imgclsmob_tp.runs.recorded_settings import record_settings
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runs.startup import open_run
from imgclsmob_tp.runs.trackers.tracking import check_tracker, tracking
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, log_file
from imgclsmob_tp.runtime.outputs import guarded, remove
from imgclsmob_tp.runtime.tf_import import load_tensorflow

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
) -> TrainResult:
    """Start or continue the run that `config` describes, with those of tensorpack's pieces that are given."""
    for name in (config.resume, config.teacher, *repeated(config.ensemble)):
        refuse_export(name)
    config = training_request(config)
    if config.ensemble and not config.teacher:
        raise UserError("In training, --ensemble adds models to --teacher. Give the first model as --teacher.")
    config.check_combination()
    check_tracker(config.tracker)
    hosts = find_hosts(config)
    named_folder = Path(config.save_dir or "").expanduser()
    with log_file() as start_log, _own_folder_if_fake(config) as config, ExitStack() as until_scored:
        run_model_code(config)
        pieces = OwnPieces.of(model, dataflow, val_dataflow, callbacks, inferencers, monitors)
        config, inputs = open_inputs(config, pieces, len(hosts.addresses) if hosts else 1)
        with _joined(config, hosts) as cluster, open_run(config, inputs, cluster) as run:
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
                from imgclsmob_tp.engine.launcher import Launcher

                with cluster.together():
                    profile_folder = (named_folder if config.fake_data else folder.path) / "profile"
                    launcher = Launcher(run, cluster, pieces, profile_folder)
                    start_log(run.log_path)
                    if run.writes:
                        record_settings(run.plan, folder)
                        remove(folder.test)  # it is of a model that may be replaced now
                until_scored.enter_context(tracking(run))
                with folder.noting_failure() if run.writes else nullcontext():
                    launcher.launch()
            _log_outcome(run)
        final_test.score()  # the other hosts have left, so none of them waits for this
    return TrainResult(folder.path, run.position.metrics)


def _log_outcome(run: Run) -> None:
    position, patience = run.position, run.plan.settings.patience
    if not (position.best_key and (best := position.best())):
        return
    title, style = title_and_format(position.best_key, run.plan.classifier.info if run.plan.classifier else None)
    if position.is_out_of_patience(patience) and position.closed_epochs < run.plan.settings.num_epochs:
        log.info(f"Stopped early: the {title} has not improved within --patience {patience}. Raise that to go on.")
    log.info(f"Best {title} {best[position.best_key]:{style}}, after epoch {best['epoch']}: {run.folder.best}")


@contextmanager
def _joined(config: Config, hosts: Hosts | None) -> Iterator[Cluster]:
    if hosts is None:
        yield Cluster()
        return
    load_tensorflow()
    from imgclsmob_tp.engine.distributed.collective import CollectiveCluster
    from imgclsmob_tp.runtime.devices import Devices

    cluster = CollectiveCluster(hosts, Devices.choose(config.device, config.num_gpus), config.peer_timeout)
    with cluster.joined():
        yield cluster


@contextmanager
def _own_folder_if_fake(config: Config) -> Iterator[Config]:
    """Noise must never continue a real run, nor leave a model that looks like one."""
    if not config.fake_data:
        yield config
        return
    with tempfile.TemporaryDirectory() as folder:
        yield replace(config, save_dir=folder, epochs_dir=None, final_dir=None, tensorboard_dir=None, start_epoch=1)
