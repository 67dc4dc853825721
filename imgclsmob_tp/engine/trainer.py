"""tensorpack's parameter-server trainer, made to train lanes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.engine.compat.tensorpack_import import DataParallelBuilder, HookedSession
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.inputs import LaneInput
from imgclsmob_tp.engine.optim.gradients import accumulate, all_reduce, sum_on
from imgclsmob_tp.engine.optim.update import Update, with_new_variables
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
from imgclsmob_tp.runtime.devices import Devices
from model_zoo.scope import Tensor


class StepResult(NamedTuple):
    loss: float  # the mean over this host's lanes
    rate: float
    seconds: float
    wait_seconds: float = 0  # of those, the ones without data
    applied: bool = True  # not after an overflow of float16
    loss_scale: float | None = None


class _Tower(NamedTuple):
    loss: Tensor
    gradients: Sequence[Tensor]
    trained: Sequence[tf.Variable]
    created: list[tf.Variable]


class LaneTrainer(tp.SyncMultiGPUTrainerParameterServer):
    """One step is `accum_steps` passes over the towers and one update. `replicated` towers have their own weights."""

    AGGREGATION_METHOD = tf.AggregationMethod.EXPERIMENTAL_TREE  # sums in pairs, so in a fixed order

    def __init__(self, model: ImageClassifier, devices: Devices, lanes: Lanes) -> None:
        super().__init__(devices.count)
        del self.devices  # with it the launcher adds a StagingInput, which hangs under accumulation
        self._model, self._devices, self._lanes = model, devices, lanes
        self._replicated = model.config.trainer == "replicated"
        self.has_loss_scale = model.loss_scale is not None
        self._primed = False
        self.mirrors: list[tuple[tf.Variable, tf.Variable]] = []  # (a replica's variable, the main one)
        self.last_step = StepResult(0, 0, 0)

    def _setup_graph(self, input: LaneInput, get_cost_fn: Callable[..., Tensor], get_opt_fn: Any) -> list[tp.Callback]:
        self._input = input
        towers = self._build_towers(input, get_cost_fn, get_opt_fn)
        self.model_variables = towers[0].created
        self.updated_variables = [variable for variable, _ in self._model.next_statistics]
        groups = [[tower] for tower in towers] if self._replicated else [towers]
        copies = [group[0].trained for group in groups]
        sums = [sum_on(group[0].trained, [tower.gradients for tower in group]) for group in groups]
        if self._lanes.accum_steps > 1:
            additions, totals = zip(*map(accumulate, copies, sums), strict=True)
            self._accumulate, sums = tf.group(additions), list(totals)
        if len(copies) * self._lanes.hosts > 1:
            sums = all_reduce(sums, self._devices.names[: len(copies)], self._lanes.hosts)
        update = Update(self._model, copies, sums, self._lanes.count)
        self.train_op, self.average = tf.group(update.op, name="train_op"), update.average
        self._losses = [tower.loss for tower in towers]
        self._stage = tf.group(input.stage_ops)
        self._facts = {"rate": self._model.learning_rate.read_value(), "applied": update.applied}
        if self._model.loss_scale:
            self._facts["loss_scale"] = self._model.loss_scale.value
        by_name = {variable.name: variable for variable in self.model_variables}
        self.mirrors += [(own, by_name[own.name.partition("/")[2]]) for tower in towers[1:] for own in tower.created]
        self.mirrors += update.mirrors
        return []

    def _build_towers(self, input: LaneInput, get_cost_fn: Callable[..., Tensor], get_opt_fn: Any) -> list[_Tower]:
        towers: list[_Tower] = []
        losses = []

        def tower_loss(*inputs: Tensor) -> Tensor:
            # CPU towers share the cores, so running them in turn costs no time and saves much memory.
            turn = [tf.group(towers[-1].gradients)] if towers and self._devices.kind == "CPU" else []
            with tf.control_dependencies(turn):
                inputs = tuple(map(tf.identity, inputs))
            losses.append(get_cost_fn(*inputs))
            return losses[-1] * self._model.loss_scale.value if self._model.loss_scale else losses[-1]

        def build_tower() -> None:
            updates = tf1.get_collection_ref(tf1.GraphKeys.UPDATE_OPS)
            known_updates = len(updates)
            pairs, created = with_new_variables(self._make_get_grad_fn(input, tower_loss, get_opt_fn))
            if towers:
                del updates[known_updates:]  # only lane 0 moves statistics, in users' own layers too
            gradients, trained = zip(*pairs, strict=True)
            towers.append(_Tower(losses[-1], gradients, trained, created))

        names = self._devices.names
        own_variables = [self._replicated and index > 0 for index in range(len(names))]
        with tf1.variable_scope(tf1.get_variable_scope(), custom_getter=None if self._replicated else _spread(names)):
            DataParallelBuilder.call_for_each_tower(names, build_tower, names, own_variables)
        return towers

    def initialize_hooks(self) -> None:
        # The stock MonitoredSession answers a lost peer by retrying on a closed session.
        self.hooked_sess = HookedSession(self.sess, self._callbacks.get_hooks())

    def run_step(self) -> None:
        if not self._primed:
            self._input.wait_for_item()
            self.sess.run(self._stage)
            self._primed = True
        start, waited, losses = time.perf_counter(), 0.0, []
        # Only the last pass runs the hooks, so callbacks, BatchNorm and global_step see one step.
        for _ in range(self._lanes.accum_steps - 1):
            waited += self._input.wait_for_item()
            losses += self.sess.run([self._losses, self._accumulate, self._stage])[0]
        waited += self._input.wait_for_item()
        last_losses, facts, *_ = self.hooked_sess.run([self._losses, self._facts, self.train_op, self._stage])
        losses += last_losses
        facts = {name: fact.item() for name, fact in facts.items()}
        loss, seconds = sum(map(float, losses)) / len(losses), time.perf_counter() - start
        self.last_step = StepResult(loss, seconds=seconds, wait_seconds=waited, **facts)

    def main_loop(self, steps_per_epoch: int, starting_epoch: int, max_epoch: int) -> None:
        """The stock loop cannot start within an epoch, and takes a failed input for the end of training."""
        loop, callbacks = self.loop, self._callbacks
        with self.sess.as_default():
            loop.config(steps_per_epoch, starting_epoch, max_epoch)
            loop.update_global_step()
            try:
                callbacks.before_train()
                for epoch in range(starting_epoch, max_epoch + 1):
                    loop._epoch_num = epoch
                    callbacks.before_epoch()
                    for step in range(loop.global_step - (epoch - 1) * steps_per_epoch, steps_per_epoch):
                        loop._local_step = step
                        if self.hooked_sess.should_stop():
                            raise tp.StopTraining
                        self.run_step()
                        callbacks.trigger_step()
                    callbacks.after_epoch()
                    callbacks.trigger_epoch()
            except tf.errors.OutOfRangeError as error:
                failure = self._input.failure()
                raise failure from failure.__cause__ or error
            finally:
                callbacks.after_train()


def _spread(devices: list[str]) -> Callable[..., tf.Variable]:
    """Put each new variable on the least loaded device. tensorpack's own setter misses resource variables."""
    loads = dict.fromkeys(devices, 0)

    def get(getter: Callable[..., tf.Variable], *arguments: Any, **options: Any) -> tf.Variable:
        device = min(devices, key=loads.__getitem__)
        with tf.device(device):
            variable = getter(*arguments, **options)
        loads[device] += variable.shape.num_elements()
        return variable

    return get
