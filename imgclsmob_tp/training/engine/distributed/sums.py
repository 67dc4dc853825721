"""TensorFlow's all-reduce, and the keys that keep a run's three uses of it apart."""

import tensorflow as tf

from model_zoo.scope import Tensor

GRADIENTS, MESSAGES, BALLOTS = 1, 2, 3  # the groups' keys


def collective_sum(values: Tensor, group: int, size: int, instance: Tensor, method: str = "auto") -> Tensor:
    return tf.raw_ops.CollectiveReduceV2(
        input=values,
        group_size=size,
        group_key=group,
        instance_key=instance,
        ordering_token=[],
        merge_op="Add",
        final_op="Id",
        communication_hint=method,
    )
