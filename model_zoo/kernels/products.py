"""Matrix products in bfloat16 on a processor that has no instructions for that type."""

from collections.abc import Callable
from functools import wraps

import tensorflow as tf

from model_zoo.kernels.choice import is_native_bfloat16, is_on_gpu
from model_zoo.scope import Tensor


def rounded_to_nearest(multiply: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A decorator for a function that multiplies its tensors, which makes it go through float32 on such a processor.

    TensorFlow's own kernel cuts off the last bits there, which makes every product about 0.3% too small.
    """

    @wraps(multiply)
    def run(x: Tensor, *others: Tensor) -> Tensor:
        if x.dtype != tf.bfloat16 or is_on_gpu(x) or is_native_bfloat16(x):
            return multiply(x, *others)
        return tf.cast(multiply(*(tf.cast(each, tf.float32) for each in (x, *others))), x.dtype)

    return run
