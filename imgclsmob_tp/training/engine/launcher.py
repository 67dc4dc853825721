"""Putting a run's pieces into a TrainConfig, and running it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tensorflow as tf

from imgclsmob_tp.runtime.devices import Devices, explaining_gpu_faults, explaining_out_of_memory
from imgclsmob_tp.runtime.errors import Interrupted, UserError
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.engine.callbacks.profiling import Profile
from imgclsmob_tp.training.engine.callbacks.reporting import Curves, Progress
from imgclsmob_tp.training.engine.callbacks.stopping import StopByVote, StopRequest
from imgclsmob_tp.training.engine.callbacks.supervisor import Saver, Supervisor
from imgclsmob_tp.training.engine.callbacks.validation import Validation
from imgclsmob_tp.training.engine.compat.patches import patch_tensorpack
from imgclsmob_tp.training.engine.compat.tensorpack_import import isolated_tensorpack
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.engine.distributed.collective import CollectiveCluster
from imgclsmob_tp.training.engine.inputs import LaneInput
from imgclsmob_tp.training.engine.job import Job
from imgclsmob_tp.training.engine.jobs.classifier import ClassifierJob
from imgclsmob_tp.training.engine.jobs.custom_model import CustomModelJob
from imgclsmob_tp.training.engine.jobs.distillation import DistillationJob
from imgclsmob_tp.training.engine.summary import advise_on_hardware, log_summary
from imgclsmob_tp.training.engine.trainer import LaneTrainer
from imgclsmob_tp.training.engine.variables import RunVariables, SessionCreator
from imgclsmob_tp.training.first_epoch import ImagesRead
from imgclsmob_tp.training.startup import Run

_INEXACT_RESUME = (
    "Your own DataFlow gives up exact resume: a resumed run skips as many batches as were done, but the DataFlow's "
    "shuffling and augmentation start afresh. To keep exact resume, use the built-in loader with --augment FILE.py."
)


def _choose_job(run: Run, pieces: TensorpackPieces, devices: Devices) -> Job:
    if not run.plan.is_classifier:
        return CustomModelJob(run, pieces)
    return (DistillationJob if run.plan.teacher else ClassifierJob)(run, pieces, devices)


class Launcher:
    """Making one does the checks that need TensorFlow, before anything is written."""

    def __init__(self, run: Run, cluster: Cluster, pieces: TensorpackPieces, profile_folder: Path) -> None:
        self._run, self._cluster, self._pieces, self._profile_folder = run, cluster, pieces, profile_folder
        self._stop = StopRequest()
        if isinstance(cluster, CollectiveCluster):
            self._devices, self._open_session = cluster.devices, cluster.session
        else:
            self._devices = Devices.choose(run.plan.settings.device, run.plan.settings.num_gpus)
            self._open_session = self._devices.session
        self._job = _choose_job(run, pieces, self._devices)

    def launch(self) -> None:
        run, job, cluster, devices, stop = self._run, self._job, self._cluster, self._devices, self._stop
        plan, settings = run.plan, run.plan.settings
        with ExitStack() as threads, self._own_graph() as stack:
            rule = job.prepare_graph()
            job.images_read = ImagesRead(plan.model.record.history, plan.learnt.train, cluster)
            data = LaneInput(job.training_passes(run.position.step, stack), plan.steps_per_epoch, devices.count)
            trainer = LaneTrainer(job.model, devices, plan.lanes, settings, rule)
            variables = RunVariables(trainer, cluster, run, job.take_first_weights())
            val_data = job.validation_data(cluster, stack)
            validation = Validation(job, val_data, self._pieces.inferencers, variables, devices, cluster, stop)
            progress = Progress(run, validation.shown_figures, job.workers)
            supervisor = Supervisor(run, stop, validation, Saver(run, variables, job.images_read), progress)
            config = tp.TrainConfig(
                model=job.model,
                data=data,
                callbacks=[*job.callbacks(), validation, supervisor],
                extra_callbacks=self._extra_callbacks(),
                monitors=[validation.listener, *self._monitors()],
                session_creator=SessionCreator(self._open_session),
                session_init=variables,
                steps_per_epoch=plan.steps_per_epoch,
                starting_epoch=run.position.closed_epochs + 1,
                max_epoch=settings.num_epochs,
            )
            threads.callback(data.join)
            threads.callback(validation.input.join)
            self._train(config, trainer, supervisor, stack)

    @contextmanager
    def _own_graph(self) -> Iterator[ExitStack]:
        """A graph for this run alone, and a stack that closes what the run opens."""
        run, job = self._run, self._job
        if len(types := set(self._cluster.gather(job.dtype.name))) > 1:
            # One host would scale its gradients, and another would not.
            raise UserError(f"--precision auto means {' and '.join(sorted(types))} on these hosts. Name one precision.")
        if len(set(self._cluster.gather(run.plan.settings.all_reduce))) > 1:
            raise UserError("--all-reduce is ring on some hosts and nccl on others. Give all hosts the same one.")
        log_summary(run, self._devices, job.dtype, job.workers, job.describe())
        if self._pieces.dataflow:
            log.info(_INEXACT_RESUME)
        advise_on_hardware(run.plan, self._devices, job.dtype)
        if run.plan.settings.deterministic:
            tf.config.experimental.enable_op_determinism()
        patch_tensorpack()
        # tensorpack keeps the inputs and the optimizer of an earlier run there, which belong to another graph.
        job.model._MEMOIZED_CACHE = {}
        with (
            explaining_gpu_faults(),
            explaining_out_of_memory(run.plan.batch_size, "; --accum-steps keeps the global batch"),
            isolated_tensorpack(run.folder.path),
            tf.Graph().as_default(),
            ExitStack() as stack,
        ):
            tf.compat.v1.set_random_seed(run.plan.settings.seed)  # for users' own random ops
            yield stack

    def _extra_callbacks(self) -> list[tp.Callback]:
        """tensorpack runs these after the others, so users' callbacks see an epoch validated and saved."""
        plan, rank = self._run.plan, self._cluster.rank
        custom = [callback for callback in self._pieces.callbacks if rank == 0 or not callback.chief_only]
        for callback in custom:
            if isinstance(callback, tp.HyperParamSetterWithFunc):
                # Its function has been applied for the epoch that is being resumed, and the result was saved.
                callback._enable_before_train = not self._run.position.epoch_steps
        if self._cluster.size > 1:
            custom = [StopByVote(callback, self._stop) for callback in custom]
        if plan.settings.profile:
            custom.append(Profile(self._profile_folder, plan.total_steps, rank))
        return [tp.RunUpdateOps(), tp.MovingAverageSummary(), tp.MergeAllSummaries(), *custom]

    def _monitors(self) -> list[tp.callbacks.MonitorBase]:
        run = self._run
        curves = [Curves(Path(run.plan.settings.tensorboard_dir or run.folder.path).expanduser())] if run.writes else []
        return [*curves, *self._pieces.monitors] if self._cluster.rank == 0 else curves

    def _train(self, config: tp.TrainConfig, trainer: LaneTrainer, supervisor: Supervisor, stack: ExitStack) -> None:
        """Run it, and save if it is stopped."""
        run, stop = self._run, self._stop
        stack.callback(lambda: trainer.sess and trainer.sess.close())
        trainer.register_callback(tp.CallbackFactory(before_train=lambda _: stack.enter_context(stop.listening())))
        trainer.is_finished = lambda: run.finished
        try:
            tp.launch_train_with_config(config, trainer)
        except (Interrupted, tp.StopTraining) as reason:
            if not stop.is_listening:  # the graph was still being built, so there is nothing new to save
                raise
            if not run.plan.settings.fake_data:
                supervisor.saver.save()
                log.info("Saved step %d. The same command continues from there.", run.position.step)
            if isinstance(reason, Interrupted):
                raise
        supervisor.progress.show_remarks()
