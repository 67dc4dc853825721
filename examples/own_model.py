"""A classifier in the style of tensorpack 0.11, under `imgclsmob_tp.train` or under tensorpack's own launcher.

python examples/own_model.py           # two towers, with checkpoints and resume
python examples/own_model.py --stock   # launch_train_with_config
"""

import sys
from collections.abc import Iterator

import imgclsmob_tp.compat  # before TensorFlow, which it loads without the start-up noise

# isort: split
import numpy as np
import tensorflow.compat.v1 as tf
from tensorpack import (
    BatchData,
    BNReLU,
    ClassificationError,
    Conv2D,
    DataFlow,
    DataFromList,
    InferenceRunner,
    LinearWrap,
    ModelDesc,
    ScalarStats,
    ScheduledHyperParamSetter,
    SimpleTrainer,
    TrainConfig,
    argscope,
    l2_regularizer,
    launch_train_with_config,
    logger,
    regularize_cost,
)
from tensorpack.tfutils.summary import add_moving_summary

SIDE, EPOCHS = 16, 4


class Model(ModelDesc):
    def inputs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec((None, SIDE, SIDE, 1), tf.float32, "input"), tf.TensorSpec((None,), tf.int32, "label")]

    def build_graph(self, image: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        with argscope(Conv2D, kernel_size=3, activation=BNReLU, use_bias=False):
            logits = (
                LinearWrap(image)
                .Conv2D("conv0", 8)
                .MaxPooling("pool0", 2)
                .Conv2D("conv1", 16, strides=2)
                .GlobalAvgPooling("gap")
                .Dropout("dropout", rate=0.1)
                .FullyConnected("linear", 2)()
            )
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=label)
        cost = tf.reduce_mean(entropy, name="cross_entropy")
        tf.cast(tf.not_equal(tf.argmax(logits, 1, output_type=tf.int32), label), tf.float32, name="incorrect_vector")
        add_moving_summary(cost)
        return cost + regularize_cost(".*/W", l2_regularizer(1e-4))

    def optimizer(self) -> tf.train.Optimizer:
        return tf.train.MomentumOptimizer(tf.get_variable("learning_rate", initializer=0.1, trainable=False), 0.9)


def stripes(count: int, seed: int) -> Iterator[list]:
    """Noisy waves that run across (0) or down (1)."""
    random = np.random.default_rng(seed)
    for label in random.integers(0, 2, count):
        waves = np.sin(np.arange(SIDE) * random.uniform(0.6, 1.4) + random.uniform(0, 6))
        yield [
            (waves[:, None, None] if label else waves[None, :, None]) + random.normal(0, 0.5, (SIDE, SIDE, 1)),
            label,
        ]


def batches(count: int, seed: int) -> DataFlow:
    return BatchData(DataFromList(list(stripes(count, seed)), shuffle=False), 16, remainder=True)


def main() -> None:
    schedule = ScheduledHyperParamSetter("learning_rate", [(2, 0.03), (3, 0.01)])
    training, validation = batches(512, seed=0), batches(100, seed=1)
    inferencers = [ClassificationError(), ScalarStats("cross_entropy")]
    if "--stock" in sys.argv:
        logger.set_logger_dir("runs/own-model-stock", action="k")
        callbacks = [schedule, InferenceRunner(validation, inferencers)]
        launch_train_with_config(
            TrainConfig(model=Model(), dataflow=training, callbacks=callbacks, max_epoch=EPOCHS), SimpleTrainer()
        )
        return
    config = imgclsmob_tp.Config(num_gpus=2, device="cpu", num_epochs=EPOCHS, seed=1, save_dir="runs/own-model")
    result = imgclsmob_tp.train(config, Model(), training, [schedule], val_dataflow=validation, inferencers=inferencers)
    print(result.metrics[-1])


if __name__ == "__main__":
    main()
