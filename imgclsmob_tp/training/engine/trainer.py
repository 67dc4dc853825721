"""tensorpack's parameter-server trainer, made to train lanes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.formats.position import StepResult
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.machine import give_back_freed_memory
from imgclsmob_tp.training.engine.compat.initializers import seeding_getter
from imgclsmob_tp.training.engine.compat.tensorpack_import import (
    DataParallelBuilder,
    HookedSession,
    MaintainStepCounter,
)
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.distributed.watchdog import WatchedSession
from imgclsmob_tp.training.engine.inputs import LaneInput
from imgclsmob_tp.training.engine.lane import Lane
from imgclsmob_tp.training.engine.optim import packing
from imgclsmob_tp.training.engine.optim.gradients import accumulate, all_reduce, sum_on, sum_over_hosts
from imgclsmob_tp.training.engine.optim.groups import RATE, NewOptimizer, shared_name
from imgclsmob_tp.training.engine.optim.precision import compute_type
from imgclsmob_tp.training.engine.optim.update import Update, UpdateRule, with_new_variables
from imgclsmob_tp.training.engine.tasks.classifier import has_equal_towers
from imgclsmob_tp.training.engine.tower_function import TowerFunction
from model_zoo.scope import Tensor


class _Tower(NamedTuple):
    loss: Tensor
    gradients: Sequence[Tensor]
    trained: Sequence[tf.Variable]
    created: list[tf.Variable]
    lane: Lane
    device: str


class LaneTrainer(tp.SyncMultiGPUTrainerParameterServer):
    """Trains any ModelDesc. One step is `accum_steps` passes over the towers, and one update."""

    AGGREGATION_METHOD = tf.AggregationMethod.EXPERIMENTAL_TREE  # sums in pairs, so in a fixed order

    def __init__(
        self, model: tp.ModelDesc, devices: Devices, lanes: Lanes, settings: Settings, rule: UpdateRule
    ) -> None:
        super().__init__(devices.count)
        del self.devices  # with it the launcher adds a StagingInput, which hangs under accumulation
        self._model, self._devices, self._lanes, self._seed = model, devices, lanes, settings.seed
        self._has_equal_towers = has_equal_towers(model)
        self._rule, self._replicated = rule, settings.trainer == "replicated"
        self._all_reduce = settings.all_reduce if devices.kind == "GPU" else "ring"
        # Gradients that were computed in bfloat16 cross the network in it, which halves the time on the wire.
        is_halved = lanes.hosts > 1 and compute_type(settings.precision, devices) == tf.bfloat16
        self._sent_type = tf.bfloat16 if is_halved else tf.float32
        self.wishes: Callable[[], list[bool]] = list  # this host's, as many each time
        self.votes: list[int] = []  # for each of them, how many hosts had it in the last step
        self.has_loss_scale = rule.loss_scale is not None
        self._primed = False
        self._made_by_optimizer: list[tf.Variable] = []
        self.mirrors: list[tuple[tf.Variable, tf.Variable]] = []  # (a replica's variable, the main one)
        self.last_step = StepResult(0, None, 0)
        self.is_finished: Callable[[], bool] = lambda: False  # asked before each epoch

    def _setup_graph(self, input: LaneInput, get_cost_fn: Callable[..., Tensor], get_opt_fn: Any) -> list[tp.Callback]:
        self._input = input
        towers = self._build_towers(input, get_cost_fn, get_opt_fn)
        if not self._replicated and packing.is_worth_packing(self._devices.names):
            packing.pack_reads(tf1.get_default_graph().get_operations())
        of_optimizer = {variable.name for variable in self._made_by_optimizer}
        self.model_variables = [variable for variable in towers[0].created if variable.name not in of_optimizer]
        next_statistics = towers[0].lane.next_statistics
        self.updated_variables = [variable for variable, _ in next_statistics]
        groups = [[tower] for tower in towers] if self._replicated else [towers]
        copies = [group[0].trained for group in groups]
        sums = [
            sum_on(group[0].trained, [tower.gradients for tower in group], [tower.device for tower in group])
            for group in groups
        ]
        if self._lanes.accum_steps > 1:
            additions, totals = zip(*map(accumulate, copies, sums), strict=True)
            self._accumulate, sums = tf.group(additions), list(totals)
        if (everywhere := len(copies) * self._lanes.hosts) > 1:
            sums = [
                all_reduce(group[0].trained, own, group[0].device, everywhere, self._all_reduce, self._sent_type)
                for group, own in zip(groups, sums, strict=True)
            ]
        update = Update(self._rule, copies, next_statistics, get_opt_fn(), self._another_optimizer)
        update_op, applied = update.build(sums, self._lanes.count)
        self.train_op, self.average = tf.group(update_op, name="train_op"), update.average
        self._losses = [tower.loss for tower in towers]
        if self._lanes.hosts > 1:
            with tf.device("/device:CPU:0"):
                self._ballot = tf1.placeholder(tf.float64, (None,))  # the loss of the earlier passes, and the wishes
                loss = reduce(tf.add, [self._ballot[:1], *(tf.cast(each, tf.float64) for each in self._losses)])
                self._tally = sum_over_hosts(tf.concat([loss, self._ballot[1:]], 0), self._lanes.hosts)
        self._stage = tf.group(input.stage_ops)
        self._facts = {"applied": applied}
        if rates := [variable for variable in tf1.global_variables() if variable.op.name == RATE]:
            self._facts["rate"] = rates[0].read_value()
        if self._rule.loss_scale:
            self._facts["loss_scale"] = self._rule.loss_scale.value
        by_name = {variable.op.name: variable for variable in self.model_variables}
        replicas = [own for tower in towers[1:] for own in tower.created if shared_name(own) in by_name]
        self.mirrors += [(own, by_name[shared_name(own)]) for own in replicas] + update.mirrors
        return []

    def _build_towers(
        self, input: LaneInput, get_cost_fn: Callable[..., Tensor], get_opt_fn: NewOptimizer
    ) -> list[_Tower]:
        towers: list[_Tower] = []
        built: list[tuple[Tensor, Lane, list[Tensor]]] = []
        scale = self._rule.loss_scale.value if self._rule.loss_scale else None

        def in_turn(inputs: Sequence[Tensor]) -> list[Tensor]:
            # CPU towers share the cores, so running them in turn costs no time and saves much memory.
            turn = [tf.group(towers[-1].gradients)] if towers and self._devices.kind == "CPU" else []
            with tf.control_dependencies(turn):
                return list(map(tf.identity, inputs))

        def tower_loss(*inputs: Tensor) -> Tensor:
            *arrays, step_and_lane = taken = in_turn(inputs)
            lane = Lane(self._seed, step_and_lane, scale)
            with lane.as_current():
                loss = get_cost_fn(*arrays)
            if not tf.is_tensor(loss) or loss.shape.rank != 0:
                raise UserError(f"{type(self._model).__name__}.build_graph must return a scalar cost, not {loss}.")
            built.append((loss, lane, taken))
            return loss if scale is None else loss * scale

        def get_optimizer() -> tf1.train.Optimizer:
            optimizer, created = with_new_variables(get_opt_fn)
            self._made_by_optimizer += created
            return optimizer

        @cache
        def first_tower() -> TowerFunction:
            return TowerFunction(built[0][2], [towers[0].loss, *towers[0].gradients], self._devices)

        def copy_first_tower() -> None:
            first, optimizers = towers[0], {each.ref() for each in self._made_by_optimizer}
            replicated = [each for each in first.created if self._replicated and each.ref() not in optimizers]
            replicas = {each.ref(): _replica(each) for each in replicated}

            def own(variable: tf.Variable) -> tf.Variable:
                return replicas.get(variable.ref(), variable)

            loss, *gradients = first_tower()(in_turn(input.get_input_tensors()), own)
            trained, device = list(map(own, first.trained)), names[len(towers)]
            towers.append(_Tower(loss, gradients, trained, list(replicas.values()), first.lane, device))

        def build_tower() -> None:
            if towers and self._has_equal_towers:
                copy_first_tower()
                return
            known_updates = len(tf1.get_collection(tf1.GraphKeys.UPDATE_OPS))
            pairs, created = with_new_variables(self._make_get_grad_fn(input, tower_loss, get_optimizer))
            if towers:
                # Only lane 0 moves statistics, in users' own layers too.
                del tf1.get_collection_ref(tf1.GraphKeys.UPDATE_OPS)[known_updates:]
            gradients, trained = zip(*pairs, strict=True)
            loss, lane, _ = built[-1]
            if lane.edit_gradients:
                lane.edit_gradients(gradients)
            towers.append(_Tower(loss, gradients, trained, created, lane, names[len(towers)]))

        names = self._devices.names
        own_variables = [self._replicated and index > 0 for index in range(len(names))]
        with (
            tf1.variable_scope(tf1.get_variable_scope(), custom_getter=None if self._replicated else _spread(names)),
            tf1.variable_scope(tf1.get_variable_scope(), custom_getter=seeding_getter(self._seed)),
        ):
            DataParallelBuilder.call_for_each_tower(names, build_tower, names, own_variables)
        return towers

    def _another_optimizer(self) -> tf1.train.Optimizer:
        """For a replica or a parameter group. It shares the first one's rate, and has counters of its own."""
        with tf1.variable_scope(tf1.get_variable_scope(), reuse=tf1.AUTO_REUSE):
            optimizer, created = with_new_variables(self._model.optimizer)
        if created:
            raise UserError(
                f"{type(self._model).__name__}.optimizer() makes {first_few(each.op.name for each in created)} anew at "
                "each call, so replicas could drift apart. Make it with get_variable, or use the ps trainer."
            )
        return optimizer

    def register_callback(self, callback: Any) -> Any:
        return super().register_callback(_StepCounter() if type(callback) is MaintainStepCounter else callback)

    def initialize_hooks(self) -> None:
        # The stock MonitoredSession answers a lost peer by retrying on a closed session.
        self.hooked_sess = HookedSession(self.sess, self._callbacks.get_hooks())

    def run_step(self) -> None:
        is_first = not self._primed
        if is_first:
            give_back_freed_memory()
            self._input.wait_for_item()
            self.sess.run(self._stage)
            self._primed = True
        start, waited, losses = time.perf_counter(), 0.0, []
        # Only the last pass runs the hooks, so callbacks, BatchNorm and global_step see one step.
        for _ in range(self._lanes.accum_steps - 1):
            waited += self._input.wait_for_item()
            losses += self.sess.run([self._losses, self._accumulate, self._stage])[0]
        waited += self._input.wait_for_item()
        fetches, loss = [self._facts, self.train_op, self._stage], sum(map(float, losses))
        if self._lanes.hosts > 1:
            ballot = {self._ballot: [loss, *self.wishes()]}
            (loss, *votes), facts, *_ = self.hooked_sess.run([self._tally, *fetches], ballot)
        else:
            last_losses, facts, *_ = self.hooked_sess.run([self._losses, *fetches])
            loss, votes = sum(map(float, last_losses), loss), self.wishes()
        facts, self.votes = {name: fact.item() for name, fact in facts.items()}, list(map(int, votes))
        loss, seconds = float(loss) / self._lanes.count, time.perf_counter() - start
        self.last_step = StepResult(loss, facts.pop("rate", None), seconds, waited, **facts)
        if is_first:
            give_back_freed_memory()

    def main_loop(self, steps_per_epoch: int, starting_epoch: int, max_epoch: int) -> None:
        """The stock loop cannot start within an epoch, and takes a failed input for the end of training."""
        loop, callbacks = self.loop, self._callbacks
        with self.sess.as_default():
            loop.config(steps_per_epoch, starting_epoch, max_epoch)
            loop.update_global_step()
            try:
                callbacks.before_train()
                for epoch in range(starting_epoch, max_epoch + 1):
                    if self.is_finished():
                        break
                    loop._epoch_num = epoch
                    callbacks.before_epoch()
                    for step in range(loop.global_step - (epoch - 1) * steps_per_epoch, steps_per_epoch):
                        loop._local_step = step
                        if self.hooked_sess.should_stop():
                            raise tp.StopTraining
                        self.run_step()
                        callbacks.trigger_step()
                        self._expect_compilation(False)
                    # Validation has a graph of its own, and the next epoch may have another size.
                    self._expect_compilation(True)
                    callbacks.after_epoch()
                    callbacks.trigger_epoch()
            except tf.errors.OutOfRangeError as error:
                failure = self._input.failure()
                raise failure from failure.__cause__ or error
            finally:
                callbacks.after_train()

    def _expect_compilation(self, is_expected: bool) -> None:
        if isinstance(self.sess, WatchedSession):
            self.sess.watchdog.may_compile = is_expected


class _StepCounter(MaintainStepCounter):
    """Counts after the update. The stock counter races with a rate that is computed from global_step."""

    def _setup_graph(self) -> None:
        tp.get_global_step_var()
        with tf.control_dependencies([self.trainer.train_op]):
            super()._setup_graph()


def _replica(variable: tf.Variable) -> tf.Variable:
    """In the current tower's variable scope. It gets its value once the session exists."""
    zeros = tf.zeros_initializer()
    return tf1.get_variable(variable.op.name, variable.shape, initializer=zeros, trainable=variable.trainable)


def _spread(devices: list[str]) -> Callable[..., tf.Variable]:
    """Put each new variable on the least loaded device. tensorpack's own setter misses resource variables."""
    loads = dict.fromkeys(devices, 0)

    def get(getter: Callable[..., tf.Variable], *arguments: Any, **options: Any) -> tf.Variable:
        # BatchNorm's statistics stay with the first tower, which alone moves them.
        is_statistic = options.get("trainable") is False and tf.TensorShape(options.get("shape")).rank in (0, 1)
        device = devices[0] if is_statistic else min(devices, key=loads.__getitem__)
        with tf.device(device):
            variable = getter(*arguments, **options)
        loads[device] += variable.shape.num_elements()
        return variable

    return get
