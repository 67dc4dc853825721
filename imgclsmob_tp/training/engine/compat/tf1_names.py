"""TensorFlow 1's names under `import tensorflow as tf`, as programs written for tensorpack 0.11 use them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp


@cache
def add_tf1_names() -> None:
    """Names that TensorFlow 2 has keep their meaning, except where it would be useless or an error."""
    for current, old in (
        (tf, tf1),
        (tf.train, tf1.train),
        (tf.nn, tf1.nn),
        (tf.image, tf1.image),
        (tf.summary, tf1.summary),
    ):
        _fall_back(current, old)
    for name in ("scalar", "histogram", "image", "text"):
        setattr(tf.summary, name, _old_in_towers(getattr(tf.summary, name), getattr(tf1.summary, name)))
    tf.nn.in_top_k = _in_top_k
    tf.nn.dropout = _warning_of_keep_prob(tf.nn.dropout)


def _fall_back(current: ModuleType, old: ModuleType) -> None:
    def missing(name: str) -> Any:
        if name.startswith("_") or not hasattr(old, name):
            raise AttributeError(f"module {current.__name__!r} has no attribute {name!r}")
        return getattr(old, name)

    vars(current)["__getattr__"] = missing


def _old_in_towers(current: Callable[..., Any], old: Callable[..., Any]) -> Callable[..., Any]:
    """TensorFlow 2's summaries write nothing in a graph that a session runs."""

    def summary(*arguments: Any, **options: Any) -> Any:
        is_sessions = not tf.executing_eagerly() and not tf.inside_function()
        return (old if is_sessions else current)(*arguments, **options)

    return summary


def _in_top_k(*arguments: Any, **options: Any) -> Any:
    """TensorFlow 2 swapped the first two arguments. The predictions are the floats, so either order is clear."""
    is_old_order = arguments and tf.convert_to_tensor(arguments[0]).dtype.is_floating
    return (tf1.math.in_top_k if is_old_order else tf.math.in_top_k)(*arguments, **options)


def _warning_of_keep_prob(dropout: Callable[..., Any]) -> Callable[..., Any]:
    def checked(x: Any, *arguments: Any, **options: Any) -> Any:
        if "keep_prob" in options:
            return tf1.nn.dropout(x, *arguments, **options)
        tower = tp.get_current_tower_context()
        if arguments and tower and tower.is_main_training_tower:
            log.warning(
                "The second argument of tf.nn.dropout is the share to drop, and was the share to keep in TensorFlow 1. "
                "Name it, as rate= or keep_prob=."
            )
        return dropout(x, *arguments, **options)

    return checked
