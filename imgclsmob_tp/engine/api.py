"""`imgclsmob_tp.train`. TensorFlow loads only once the input is known to be good."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.datasets import TrainingData, open_training_data, open_validation_data
from imgclsmob_tp.data.fake import FakeSource
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.hosts import Hosts, find_hosts
from imgclsmob_tp.runs.model_choice import run_model_code
from imgclsmob_tp.runs.naming import settings_to_record, training_config
from imgclsmob_tp.runs.opening import open_run
from imgclsmob_tp.runs.run import TrainResult
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, log_file
from imgclsmob_tp.runtime.tf_import import load_tensorflow

if TYPE_CHECKING:
    from tensorpack import Callback, DataFlow

    from imgclsmob_tp.engine.tasks.classifier import ImageClassifier

_IMAGENET_CLASSES = 1000
_FAKE_EPOCH = 10**8  # images; the timing ends long before
_LOADER_SETTINGS = ("rand_augment", "random_erasing", "repeats", "balance_classes", "train_sizes")


def train(
    config: Config,
    model: ImageClassifier | None = None,
    dataflow: DataFlow | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    """Start or continue the run that `config` describes, with your own ModelDesc, DataFlow or callbacks if given."""
    config = training_config(config.given())
    config.check_combination()
    hosts = find_hosts(config)
    profile_folder = Path(config.save_dir or "").expanduser() / "profile"
    with log_file() as start_log, _own_folder_if_fake(config) as config:
        if idle := config.idle_settings():
            log.warning("Without effect: %s.", "; ".join(idle))
        run_model_code(config)
        data = _open_data(config, dataflow, hosts)
        with _joined(config, hosts) as cluster, open_run(config, data, cluster) as run:
            folder = run.folder
            if run.finished:
                log.info(
                    f"The run in {folder.path} is finished, so there is nothing to do. --attempt or another --save-dir "
                    f"starts a fresh one; --resume {folder.path} --allow-changes --num-epochs N extends it."
                )
            else:
                load_tensorflow()
                from imgclsmob_tp.engine.launcher import Launcher

                with cluster.together():
                    launcher = Launcher(run, cluster, model)
                    start_log(run.log_path)
                    if run.writes:
                        folder.write_settings(settings_to_record(run.plan.config))
                launcher.launch(dataflow, callbacks, profile_folder if config.fake_data else folder.path / "profile")
            if best := run.position.best():
                log.info(f"Best top-1 error {best['val_error_top1']:.2%}, after epoch {best['epoch']}: {folder.best}")
    return TrainResult(folder.path, run.position.metrics)


@contextmanager
def _joined(config: Config, hosts: Hosts | None) -> Iterator[Cluster]:
    if hosts is None:
        yield Cluster()
        return
    load_tensorflow()
    from imgclsmob_tp.engine.distributed.collective import CollectiveCluster

    cluster = CollectiveCluster(hosts, config)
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


def _open_data(config: Config, dataflow: DataFlow | None, hosts: Hosts | None) -> TrainingData:
    if config.fake_data:
        return TrainingData(None, FakeSource(config.num_classes or _IMAGENET_CLASSES), _FAKE_EPOCH)
    if dataflow is None:
        return open_training_data(config)
    if config.batch_size is None:
        raise UserError("With your own DataFlow, set batch_size to the number of images in each of its batches.")
    if loaders := [flag(name) for name in _LOADER_SETTINGS if name in config.given()]:
        raise UserError(f"Your own DataFlow replaces the loader that {', '.join(loaders)} would steer. Drop one.")
    try:
        batches = len(dataflow) * (len(hosts.addresses) if hosts else 1)
    except (NotImplementedError, TypeError):
        raise UserError("Give the DataFlow a __len__: the number of its batches in an epoch.") from None
    return TrainingData(None, open_validation_data(config, lazy=False), batches * config.batch_size)
