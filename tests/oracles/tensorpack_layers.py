"""Runs tensorpack's layers on fixed values, and saves their variables, outputs, gradients and statistics.

python tensorpack_layers.py legacy|compat FILE.npz
"""

import os
import sys
import zlib

side, output = sys.argv[1:]
# With oneDNN, the stock layers can run channels-first and grouped on a CPU.
os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_USE_LEGACY_KERAS": str(int(side == "legacy"))}

import numpy as np  # noqa: E402
import tensorflow.compat.v1 as tf  # noqa: E402
import tensorpack as tp  # noqa: E402

if side == "compat":
    import imgclsmob_tp.compat  # noqa: F401

REGULARIZED = {
    "kernel_regularizer": tp.l2_regularizer(0.1),
    "bias_regularizer": tp.l1_regularizer(0.2),
    "activity_regularizer": tp.l2_regularizer(0.01),
}
CASES = {
    "conv": lambda x: tp.Conv2D("c", x, 6, 3),
    "conv, strided": lambda x: tp.Conv2D("c", x, 6, 3, strides=2, use_bias=False, activation=tf.nn.relu),
    "conv, even kernel": lambda x: tp.Conv2D("c", x, 6, 4, strides=3),
    "conv, valid and oblong": lambda x: tp.Conv2D("c", x, 6, (3, 2), strides=(2, 1), padding="valid"),
    "conv, old names": lambda x: tp.Conv2D("c", x, out_channel=6, kernel_shape=1, stride=2, nl=tf.identity),
    "conv, grouped": lambda x: tp.Conv2D("c", x, 6, 3, split=2),
    "conv, depthwise": lambda x: tp.Conv2D("c", x, 4, 3, strides=2, split=4),
    "conv, dilated": lambda x: tp.Conv2D("c", x, 6, 3, dilation_rate=2),
    "conv, regularized": lambda x: tp.Conv2D("c", x, 6, 3, **REGULARIZED),
    "conv, BNReLU": lambda x: tp.Conv2D("c", x, 6, 3, activation=tp.BNReLU, use_bias=False),
    "dense": lambda x: tp.FullyConnected("f", x, 5, activation="tanh", **REGULARIZED),
    "norm": lambda x: tp.BatchNorm("b", x),
    "norm, options": lambda x: tp.BatchNorm("b", x, momentum=0.5, epsilon=0.1, center=False, ema_update="internal"),
    "norm, frozen": lambda x: tp.BatchNorm("b", x, training=False, scale=False),
    "norm, vectors": lambda x: tp.BatchNorm("b", tp.GlobalAvgPooling("g", x)),
    "max": lambda x: tp.MaxPooling("p", x, 2),
    "max, same": lambda x: tp.MaxPooling("p", x, 3, strides=2, padding="SAME"),
    "average": lambda x: tp.AvgPooling("p", x, (2, 3)),
    "average, same": lambda x: tp.AvgPooling("p", x, 3, 2, padding="same"),
    "dropout": lambda x: tp.Dropout(x, rate=0.3, training=False),
    "wrapped": lambda x: tp.LinearWrap(x).Conv2D("c", 6, 3).BNReLU("n").MaxPooling("p", 2).FullyConnected("f", 3)(),
}


def fixed(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape).astype(np.float32)
    return np.abs(values) if "variance" in name else values


def results(build, data_format, training):
    x = tf.constant(fixed("x", (3, 9, 8, 4)))
    layers = [tp.Conv2D, tp.BatchNorm, tp.MaxPooling, tp.AvgPooling, tp.GlobalAvgPooling]
    with tp.TowerContext("", is_training=training), tp.argscope(layers, data_format=data_format):
        y = build(tf.transpose(x, (0, 3, 1, 2)) if data_format == "NCHW" else x)
        penalty = tp.regularize_cost_from_collection() + tp.regularize_cost(".*/W", tp.l2_regularizer(0.3))
    fetches = {"output": y, "penalty": penalty}
    if training:
        gradients = tf.gradients(tf.reduce_sum(y * fixed("dy", y.shape)) + penalty, [x, *tf.trainable_variables()])
        names = ["x", *(variable.op.name for variable in tf.trainable_variables())]
        fetches |= {f"gradient of {name}": gradient for name, gradient in zip(names, gradients, strict=True)}
    with tf.Session() as session:
        for variable in tf.global_variables():
            variable.load(fixed(variable.op.name, variable.shape), session)
        found, _ = session.run([fetches, tf.get_collection(tf.GraphKeys.UPDATE_OPS)])
        return found | session.run({variable.op.name: variable for variable in tf.global_variables()})


saved = {}
for case, build in CASES.items():
    for data_format in ("NHWC", "NCHW"):
        for training in (True, False):
            with tf.Graph().as_default():
                found = results(build, data_format, training)
            saved |= {f"{case} | {data_format} | {training} | {name}": value for name, value in found.items()}
np.savez(output, **saved)
