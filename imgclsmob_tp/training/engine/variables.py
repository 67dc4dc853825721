"""A run's variables as named arrays: loading them strictly, and reading them for a save."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.formats.checkpoint import AVERAGE, Checkpoint
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.optim.average import AVERAGED_STEPS
from imgclsmob_tp.training.engine.optim.groups import RATE
from imgclsmob_tp.training.engine.optim.precision import LOSS_SCALE
from imgclsmob_tp.training.engine.tasks.tower_store import SPECS
from imgclsmob_tp.training.engine.trainer import LaneTrainer
from imgclsmob_tp.training.startup import Run
from model_zoo.weights.model_file import Weights, check_arrays, to_bytes

_PARTS = {LOSS_SCALE: "loss scale", AVERAGE: "weight average", AVERAGED_STEPS: "weight average", "": "optimizer"}


class SessionCreator(tf1.train.SessionCreator):
    def __init__(self, open_session: Callable[[], tf1.Session]) -> None:
        self._open_session = open_session

    def create_session(self) -> tf1.Session:
        session = self._open_session()
        session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer(), tf1.tables_initializer()])
        return session


class RunVariables(tp.SessionInit):
    """tensorpack's own restorers reshape, skip and inherit global_step without a word; this one does not."""

    def __init__(self, trainer: LaneTrainer, cluster: Cluster, run: Run, first_weights: Weights) -> None:
        self._trainer, self._cluster, self._step = trainer, cluster, run.position.step
        self._checkpoint, self._first_weights = run.checkpoint, first_weights
        self._seed, self._allows_changes = run.plan.settings.seed, run.plan.settings.allow_changes
        self._label = run.plan.model.label
        # A schedule sets our own rate from the step. That of a user's ModelDesc is state like any other.
        self._unsaved = ("global_step", RATE) if run.plan.is_classifier else ("global_step",)
        self._is_from_a_file = bool(run.plan.model.weights.read)

    def _setup_graph(self) -> None:
        self._specs = tf1.get_collection(SPECS)
        mirrors = self._trainer.mirrors
        self._model = _by_name(self._trainer.model_variables)
        # tensorpack's moving summaries are made inside the tower, but are no part of the model.
        self._model = {
            name: variable
            for name, variable in self._model.items()
            if not name.startswith("EMA/") and name != "global_step"
        }
        taken = {*self._unsaved, *self._model, *_by_name(mirror for mirror, _ in mirrors)}
        self._rest = {name: each for name, each in _by_name(tf1.global_variables()).items() if name not in taken}
        # Frozen variables are not trained either, but they are the same everywhere.
        frozen = {spec.name for spec in self._specs} - set(_by_name(self._trainer.updated_variables))
        untrained = [name for name, variable in self._model.items() if not variable.trainable and name not in frozen]
        self._statistics = {name: self._model[name] for name in untrained}
        self._statistics |= {
            AVERAGE + name: self._rest[AVERAGE + name] for name in untrained if AVERAGE + name in self._rest
        }
        self._refresh_mirrors = tf.group([mirror.assign(main, read_value=False) for mirror, main in mirrors])

    def _run_init(self, session: tf1.Session) -> None:
        self._session = session
        if self._checkpoint:
            self._restore(self._checkpoint)
        else:
            self._load_first_weights()
            self._restart_average()
        self._load({"step": tp.get_global_step_var()}, {"step": np.array(self._step)})
        session.run(self._refresh_mirrors)

    def _load_first_weights(self) -> None:
        given, self._first_weights = self._first_weights, {}  # the session's copy is enough
        if not self._specs and self._is_from_a_file:
            self._load(self._model, given)
        elif self._specs:
            # An ImageClassifier may add variables of its own to the network's, and leave some of a random one's unused.
            extra = {spec.name: spec.initial_value(self._seed) for spec in self._specs if spec.name not in given}
            weights = extra | {
                name: array for name, array in given.items() if name in self._model or self._is_from_a_file
            }
            self._load({name: self._model[name] for name in weights if name in self._model}, weights)
            given = weights
        # A user's own initializer may draw other values on each host.
        self._share({name: variable for name, variable in self._model.items() if name not in given})

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._load(self._model, checkpoint.weights)
        self._restart_average()
        for part in dict.fromkeys(_PARTS.values()):
            variables, arrays = _of_part(part, self._rest), _of_part(part, checkpoint.optimizer)
            # --precision auto has a loss scale on some devices only.
            may_differ = self._allows_changes or part == _PARTS[LOSS_SCALE]
            if variables.keys() == arrays.keys() or not may_differ:
                self._load(variables, arrays)
            elif variables:
                log.warning("The %s is of another kind now, so its state starts afresh.", part)

    def _restart_average(self) -> None:
        if self._trainer.average:
            self._session.run(self._trainer.average.restart)

    def _load(self, variables: dict[str, tf.Variable], arrays: Weights) -> None:
        check_arrays({name: tuple(each.shape) for name, each in variables.items()}, arrays, self._label)
        feed = {variable.initializer.inputs[1]: arrays[name] for name, variable in variables.items()}
        self._session.run([variable.initializer for variable in variables.values()], feed)

    def share_statistics(self) -> None:
        """Give every host and replica lane 0's BatchNorm statistics."""
        self._share(self._statistics)
        self._session.run(self._refresh_mirrors)

    def _share(self, variables: dict[str, tf.Variable]) -> None:
        if self._cluster.size > 1 and variables:
            data = self._cluster.broadcast(to_bytes(self._session.run(variables), {}), source=0)
            self._load(variables, safetensors.numpy.load(data))

    @contextmanager
    def validated_weights(self) -> Iterator[None]:
        """Put the moving average, if there is one, in the place of the weights."""
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

    def _swap_average(self) -> None:
        if self._trainer.average:
            self._session.run(self._trainer.average.swap)
            self._session.run(self._refresh_mirrors)

    def read(self) -> tuple[Weights, Weights]:
        """The model's variables, and all the others."""
        model, rest = self._session.run((self._model, self._rest))
        return model, rest


def _of_part(part: str, named: dict[str, Any]) -> dict[str, Any]:
    def part_of(name: str) -> str:
        return next(title for start, title in _PARTS.items() if name.startswith(start))

    return {name: value for name, value in named.items() if part_of(name) == part}


def _by_name(variables: Iterable[tf.Variable]) -> dict[str, tf.Variable]:
    return {variable.op.name: variable for variable in variables}
