"""Putting a run's pieces into a TrainConfig, and running it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tensorflow as tf

from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.loading.loader import Loader
from imgclsmob_tp.data.loading.reading import TrainingReader, ValidationReader
from imgclsmob_tp.data.loading.streams import Sampling, log_unreadable
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.engine.callbacks import validation
from imgclsmob_tp.engine.callbacks.profiling import Profile, Stopwatch, fake_datapoints
from imgclsmob_tp.engine.callbacks.reporting import Curves, Progress
from imgclsmob_tp.engine.callbacks.saver import Saver
from imgclsmob_tp.engine.callbacks.schedule import RateSetter, StopByVote
from imgclsmob_tp.engine.callbacks.stopping import StopRequest
from imgclsmob_tp.engine.compat.tensorpack_import import isolated_tensorpack
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.distributed.collective import CollectiveCluster
from imgclsmob_tp.engine.inputs import Datapoint, EndlessFlow, LaneInput, own_datapoints
from imgclsmob_tp.engine.optim.precision import compute_type
from imgclsmob_tp.engine.summary import log_summary
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
from imgclsmob_tp.engine.tasks.tuning import check_training_sizes, make_tuning
from imgclsmob_tp.engine.trainer import LaneTrainer
from imgclsmob_tp.engine.variables import RunVariables, SessionCreator
from imgclsmob_tp.runs.checkpoint import Checkpoint
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.devices import Devices, explaining_out_of_memory
from imgclsmob_tp.runtime.errors import Interrupted, UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo.trace import trace
from model_zoo.weights.model_file import Weights
from model_zoo.weights.start import starting_weights


class Launcher:
    """Making one does the checks that need TensorFlow, before anything is written."""

    def __init__(self, run: Run, cluster: Cluster, model: ImageClassifier | None) -> None:
        if model is not None and not isinstance(model, ImageClassifier):
            raise UserError("model must be an instance of an imgclsmob_tp.ImageClassifier subclass.")
        self._run, self._cluster, self._model = run, cluster, model or ImageClassifier()
        plan = run.plan
        if isinstance(cluster, CollectiveCluster):
            self._devices, self._open_session = cluster.devices, cluster.session
        else:
            self._devices = Devices.choose(plan.config.device, plan.config.num_gpus)
            self._open_session = self._devices.session
        self._traced = trace(plan.info)
        check_training_sizes(plan)
        self._tuning = make_tuning(plan, self._traced)
        self._dtype = compute_type(plan.config.precision, self._devices)
        self._workers = 0 if plan.config.fake_data else machine.worker_count(plan.config.num_data_workers)
        self._check_memory()
        self._start: Checkpoint | Weights = run.checkpoint or starting_weights(
            plan.origin, plan.info, self._traced, plan.config.seed
        )

    def launch(self, dataflow: tp.DataFlow | None, callbacks: Sequence[tp.Callback], profile_folder: Path) -> None:
        run, cluster, devices, plan = self._run, self._cluster, self._devices, self._run.plan
        model = self._model
        if len(types := set(cluster.gather(self._dtype.name))) > 1:  # one would scale its gradients, and another not
            raise UserError(f"--precision auto means {' and '.join(sorted(types))} on these hosts. Name one precision.")
        log_summary(run, devices, self._dtype, self._traced.params, self._workers)
        with ExitStack() as joins, ExitStack() as stack:
            stack.enter_context(explaining_out_of_memory(plan.batch_size, "; --accum-steps keeps the global batch"))
            stack.enter_context(isolated_tensorpack(run.folder.path))
            stack.enter_context(_own_graph(plan.config.seed, plan.config.deterministic))
            if plan.train:
                datapoints = stack.enter_context(self._training_datapoints(plan.train))
            elif plan.config.fake_data:
                datapoints, callbacks = fake_datapoints(plan), [*callbacks, Stopwatch(plan)]
            else:
                assert dataflow is not None
                dataflow.reset_state()
                datapoints = own_datapoints(dataflow, plan, run.position.step)
            data = LaneInput(EndlessFlow(datapoints, plan.steps_per_epoch), devices.count, plan.batch_size)
            reader = ValidationReader(plan.val, plan.info.preprocessing)
            val_loader = Loader(reader, plan.info.preprocessing.size, validation.batch_size(plan), self._workers)
            stack.enter_context(val_loader)

            model.bind(plan, self._tuning, self._dtype)
            stop = StopRequest()
            trainer = LaneTrainer(model, devices, plan.lanes)
            variables = RunVariables(trainer, cluster, plan, self._start, run.position.step)
            del self._start  # the session's copy is enough
            validator = validation.Validation(plan, val_loader, variables, devices, cluster, stop)
            saver = Saver(run, variables, validator, cluster, stop)
            users = [callback for callback in callbacks if cluster.rank == 0 or not callback.chief_only]
            if cluster.size > 1:
                users = [StopByVote(callback, stop) for callback in users]
            shown = [] if plan.config.fake_data else [Progress(run, saver)]
            shown += [Profile(profile_folder, plan)] if plan.config.profile else []
            curves_folder = Path(plan.config.tensorboard_dir or run.folder.path).expanduser()
            train_config = tp.TrainConfig(
                model=model,
                data=data,
                callbacks=[RateSetter(plan.schedule), validator, saver, *shown, *users],
                extra_callbacks=[tp.RunUpdateOps(), tp.MovingAverageSummary(), tp.MergeAllSummaries()],
                monitors=[Curves(curves_folder)] if run.writes else [],
                session_creator=SessionCreator(self._open_session),
                session_init=variables,
                steps_per_epoch=plan.steps_per_epoch,
                starting_epoch=run.position.closed_epochs + 1,
                max_epoch=plan.config.num_epochs,
            )
            joins.callback(data.join)
            joins.callback(validator.input.join)
            stack.callback(lambda: trainer.sess and trainer.sess.close())
            trainer.register_callback(tp.CallbackFactory(before_train=lambda _: stack.enter_context(stop.listening())))
            try:
                tp.launch_train_with_config(train_config, trainer)
            except (Interrupted, tp.StopTraining) as reason:
                if not stop.is_listening:  # the graph was still being built, so there is nothing new to save
                    raise
                if not plan.config.fake_data:
                    saver.save()
                    log.info("Saved step %d. The same command continues from there.", run.position.step)
                if isinstance(reason, Interrupted):
                    raise

    def _check_memory(self) -> None:
        plan, traced = self._run.plan, self._traced
        pixels, is_frozen = math.prod(max(plan.sizes)), plan.config.freeze == "backbone"
        values = traced.largest_activation if is_frozen else traced.training_activations
        computed = self._dtype.size * values * pixels // math.prod(plan.info.preprocessing.size)
        queued = 8 * plan.lanes.towers * 3 * pixels
        self._devices.check_memory(plan.batch_size, computed + queued, (4 if is_frozen else 12) * traced.params)

    @contextmanager
    def _training_datapoints(self, source: Source) -> Iterator[Iterator[Datapoint]]:
        plan, config = self._run.plan, self._run.plan.config
        reader = TrainingReader(source, Augmentation.of(config), config.seed)
        sampling = Sampling(source, plan.lanes, plan.batch_size, config.seed, config.balance_classes, config.repeats)
        requests = (each._replace(size=plan.size_at(each.epoch)) for each in sampling.requests(self._run.position.step))
        with Loader(reader, max(plan.sizes), plan.lanes.towers * plan.batch_size, self._workers) as loader:
            batches = log_unreadable(loader.load(requests), source, config.max_bad_fraction)
            yield ((batch.images, batch.labels, batch.tag) for batch in batches)


@contextmanager
def _own_graph(seed: int, deterministic: bool) -> Iterator[None]:
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    with tf.Graph().as_default():
        tf.compat.v1.set_random_seed(seed)  # for the initializers of users' own variables
        yield
