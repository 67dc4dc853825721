"""Initial values that follow from the run's seed and the variable's name.

Left alone, TensorFlow's initializers depend on how many ops the graph has, and so on the number of towers. Keras's draw
from Python's generator, so that hosts would differ, and give equal values to all variables of one shape.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1


def seeding_getter(seed: int) -> Callable[..., tf.Variable]:
    """A custom getter that seeds each initializer which has no seed of its own."""

    def get(getter: Callable[..., tf.Variable], name: str, *arguments: Any, **options: Any) -> tf.Variable:
        initializer = options.get("initializer")
        if initializer is None and tf.as_dtype(options.get("dtype") or tf.float32).is_floating:
            initializer = tf1.glorot_uniform_initializer()  # get_variable's own default
        own_seed = zlib.crc32(f"{seed} {re.sub(r'^tower[0-9]+/', '', name)}".encode()) >> 1
        return getter(name, *arguments, **options | {"initializer": reseeded(initializer, own_seed)})

    return get


def reseeded(initializer: Any, seed: int | None) -> Any:
    """A copy of an unseeded random initializer with that seed, or a fresh one if that is None. Others pass through."""
    if isinstance(initializer, type) or not hasattr(initializer, "get_config"):
        return initializer
    try:
        config = initializer.get_config()
    except NotImplementedError:
        return initializer
    return type(initializer).from_config(config | {"seed": seed}) if config.get("seed", 0) is None else initializer
