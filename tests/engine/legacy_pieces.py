"""A program for tensorpack 0.11 that uses its parallel DataFlows and its callbacks. It writes `found.json`."""

# ruff: noqa: F403, F405
import json
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils import summary

import imgclsmob_tp.compat  # noqa: F401

calls, rates = Counter(), []


def numbers():
    return DataFromList([[number] for number in range(4)], shuffle=False)


def first_labels(flow, count=4):
    flow.reset_state()
    datapoints = iter(flow)
    return sorted(np.ravel([next(datapoints)[0] for _ in range(count)]).tolist())


flows = {
    "MultiProcessRunner": first_labels(MultiProcessRunner(numbers(), 2, 1)),
    "MultiProcessRunnerZMQ": first_labels(MultiProcessRunnerZMQ(numbers(), 1)),
    "MultiThreadRunner": first_labels(MultiThreadRunner(numbers, 2, 1)),
    "MultiThreadMapData": first_labels(MultiThreadMapData(numbers(), 2, list, buffer_size=2, strict=True)),
    "MultiProcessMapData": first_labels(MultiProcessMapData(numbers(), 2, list, buffer_size=2, strict=True)),
    "MultiProcessMapAndBatchData": first_labels(MultiProcessMapAndBatchData(numbers(), 1, list, 2, buffer_size=3), 2),
}


class Model(ModelDesc):
    def inputs(self):
        return [tf.TensorSpec((None, 4, 4), tf.float32, "input"), tf.TensorSpec((None,), tf.int32, "label")]

    def build_graph(self, image, label):
        logits = FullyConnected("fc", tf.identity(image, name="picture"), 2)
        guess = tf.argmax(logits, 1, name="guess", output_type=tf.int32)
        tf.cast(tf.not_equal(guess, label), tf.float32, name="incorrect_vector")
        cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=label), name="cost")
        summary.add_moving_summary(cost)
        return cost

    def optimizer(self):
        return tf.train.MomentumOptimizer(tf.get_variable("learning_rate", initializer=0.1, trainable=False), 0.9)


class Hook(tf.train.SessionRunHook):
    def after_run(self, *_):
        calls["hook"] += 1


def data():
    return BatchData(PrintData(DataFromList([[np.full((4, 4), i % 2, np.float32), i % 2] for i in range(16)])), 4)


def counter(name):
    return CallbackFactory(trigger=lambda _: calls.update([name]))


def counting_op():
    return tf.py_func(lambda: calls.update(["op"]), [], [])


logger.set_logger_dir("log")
TestDataSpeed(data(), 2).start()
Path("log/hyper.txt").write_text("patience: 3")
inferencers = [ClassificationError(), BinaryClassificationStats("guess", "label"), ScalarStats("cost")]
callbacks = [
    ModelSaver(),
    InferenceRunner(data(), inferencers),
    DataParallelInferenceRunner(data(), ScalarStats("cost", prefix="parallel"), [0, 1]),
    MinSaver("validation_error"),
    MaxSaver("val_recall"),
    ScheduledHyperParamSetter("learning_rate", [(1, 1.0)]),
    HyperParamSetterWithFunc("learning_rate", lambda _, rate: rate / 2),
    StatMonitorParamSetter("learning_rate", "validation_error", lambda rate: rate / 10, 0, 5),
    HumanHyperParamSetter(ObjAttrParam(Hook, "patience")),
    CallbackFactory(
        trigger=lambda self: rates.append(float(self.trainer.sess.run("learning_rate/Read/ReadVariableOp:0")))
    ),
    RunOp(counting_op, run_before=False),
    ProcessTensors(["cost"], lambda _: calls.update(["tensors"])),
    DumpTensors(["cost"]),
    DumpTensorAsImage("picture"),
    CheckNumerics(),
    TensorPrinter(["cost"]),
    SimpleMovingAverage(["cost"], 2),
    HookToCallback(Hook()),
    StartProcOrThread(threading.Thread(target=lambda: calls.update(["thread"]))),
    PeriodicTrigger(counter("periodic"), every_k_steps=8),
    PeriodicCallback(GraphProfiler(dump_event=True), every_k_steps=4),
    EnableCallbackIf(counter("enabled"), lambda self: self.epoch_num == 2),
    SessionRunTimeout(600_000),
    EstimatedTimeLeft(),
    ThroughputTracker(4),
    HostMemoryTracker(),
]
monitors = [*DEFAULT_MONITORS(), SendMonitorData("echo {validation_error} > sent", "validation_error")]
Hook.patience = 0
config = TrainConfig(model=Model(), data=QueueInput(data()), callbacks=callbacks, monitors=monitors, max_epoch=2)
launch_train_with_config(config, SimpleTrainer())
assert Hook.patience == 3
figures = list(json.loads(Path("log/stats.json").read_text())[-1])
Path("found.json").write_text(json.dumps({"flows": flows, "calls": calls, "rates": rates, "figures": figures}))
