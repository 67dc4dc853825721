"""A classifier as people wrote them for tensorpack 0.11 on TensorFlow 1. Only the last import is new."""

# ruff: noqa: F403, F405
import numpy as np
import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils import summary

import imgclsmob_tp.compat


class Model(ModelDesc):
    def inputs(self):
        return [tf.placeholder(tf.float32, (None, 8, 8), "input"), tf.placeholder(tf.int32, (None,), "label")]

    def build_graph(self, image, label):
        tf.summary.image("input", image[..., None])
        with (
            argscope([Conv2D, MaxPooling, AvgPooling, BatchNorm, GlobalAvgPooling], data_format="NCHW"),
            argscope(Conv2D, kernel_shape=3, nl=tf.nn.relu, W_init=tf.variance_scaling_initializer(2.0)),
            tf.variable_scope("body"),
        ):
            x = Conv2D("conv0", image[:, None], 8, activation=BNReLU, kernel_regularizer=l2_regularizer(1e-4))
            x = Conv2D("conv1", MaxPooling("pool0", x, 2), 8, split=2)
            summary.add_activation_summary(x)
            x = GlobalAvgPooling("gap", AvgPooling("pool1", x, 3, 2, padding="SAME"))
        x *= tf.get_variable("gain", initializer=1.0, regularizer=tf.keras.regularizers.l2(1e-4))
        logits = FullyConnected("fc", Dropout(tf.nn.dropout(x, keep_prob=0.95), 0.9), 2, nl=tf.identity)
        cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=label), name="xent")
        wrong = tf.to_float(tf.logical_not(tf.nn.in_top_k(logits, label, 1)), name="incorrect_vector")
        decay = tf.multiply(1e-5, regularize_cost("fc/W", tf.nn.l2_loss), name="decay")
        summary.add_moving_summary(cost, decay, tf.reduce_mean(wrong, name="train_error"))
        summary.add_param_summary((".*/W", ["histogram", "rms"]))
        return tf.add_n([cost, decay, regularize_cost_from_collection()], name="total_cost")

    def optimizer(self):
        rate = tf.train.exponential_decay(0.02, get_global_step_var(), 20, 0.5, staircase=True, name="learning_rate")
        tf.summary.scalar("lr", rate)
        return tf.train.AdamOptimizer(rate)


def data(seed):
    random = np.random.RandomState(seed)
    samples = [[random.normal(2 * label - 1, 1, (8, 8)), label] for label in random.randint(2, size=256)]
    return BatchData(DataFromList(samples), 16)


class Report(Callback):
    def _trigger_epoch(self):
        self.trainer.monitors.put_image("picture", np.zeros((4, 4, 3), np.uint8))

    def _after_train(self):
        print("\nfinal error", self.trainer.monitors.get_latest("validation_error"))


config = imgclsmob_tp.Config(num_epochs=3, seed=0, save_dir="run")
imgclsmob_tp.train(config, Model(), data(0), [Report()], data(1), [ClassificationError(), ScalarStats("xent")])
for name, trainer in (("simple", SimpleTrainer()), ("towers", SyncMultiGPUTrainerParameterServer(2))):
    logger.set_logger_dir(name)
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        validation = InferenceRunner(data(1), [ClassificationError(), ScalarStats("xent")])
        callbacks = [ModelSaver(), validation, MinSaver("validation_error"), Report()]
        launch_train_with_config(
            TrainConfig(model=Model(), dataflow=data(0), callbacks=callbacks, max_epoch=3), trainer
        )
