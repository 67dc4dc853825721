"""A moving average of the weights, which stands in for them in validation."""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.formats.checkpoint import AVERAGE

AVERAGED_STEPS = "averaged_steps"


class WeightAverage:
    def __init__(self, variables: Sequence[tf.Variable], decay: float) -> None:
        self._decay = decay
        self._steps = tf1.get_variable(AVERAGED_STEPS, initializer=0.0, trainable=False)
        self.pairs: list[tuple[tf.Variable, tf.Variable]] = []  # (a variable, its average)
        swaps, restarts = [], []
        for variable in variables:
            with tf.device(variable.device):
                name, zeros = AVERAGE + variable.op.name, tf.zeros_initializer()
                average = tf1.get_variable(name, variable.shape, initializer=zeros, trainable=False)
                value, mean = variable.read_value(), average.read_value()
                restarts.append(average.assign(value, read_value=False))
                with tf.control_dependencies([value, mean]):
                    swaps += [variable.assign(mean, read_value=False), average.assign(value, read_value=False)]
            self.pairs.append((variable, average))
        self.swap, self.restart = tf.group(swaps), tf.group(restarts)

    def update(self) -> tf.Operation:
        """Early steps decay less, so that a short run's average is not mostly its first weights."""
        steps = self._steps.assign_add(1.0)
        share = 1 - tf.minimum(self._decay, steps / (steps + 9))
        moves = []
        for variable, average in self.pairs:
            with tf.device(variable.device):
                moves.append(average.assign_add(share * (variable.read_value() - average), read_value=False))
        return tf.group(moves)
