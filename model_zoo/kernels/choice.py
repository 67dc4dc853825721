"""Whether a layer may leave TensorFlow's plain op for a fast kernel. No timing has a say, so a run can be repeated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

from model_zoo.kernels.tf_private import is_onednn_enabled
from model_zoo.processor import has_bfloat16, processor
from model_zoo.scope import Tensor

# The maker, and its widest vectors.
_MEASURED_PROCESSORS = {("AuthenticAMD", "avx2"), ("AuthenticAMD", "avx512f"), ("GenuineIntel", "avx512f")}
_USUAL_IMAGES = 16  # in a batch whose size the graph leaves open
_IS_WANTED: ContextVar[bool | None] = ContextVar("fast_kernels", default=None)


@contextmanager
def fast_kernels(is_wanted: bool = True) -> Iterator[None]:
    """For building a graph that this process runs itself, and does not export or count.

    A graph that is compiled whole passes False, since XLA chooses its own kernels.
    """
    token = _IS_WANTED.set(is_wanted)
    try:
        yield
    finally:
        _IS_WANTED.reset(token)


def is_run_here() -> bool:
    """Whether a layer may use loops, which not every export format has."""
    return _IS_WANTED.get() is not None or tf.executing_eagerly()


def may_be_fast(x: Tensor, least_values: int = 1) -> bool:
    """A fast kernel pays only for a tensor of some size, which must be known."""
    return (
        bool(_IS_WANTED.get())
        and (x.dtype == tf.float32 or is_native_bfloat16(x))
        and bool(x.shape.rank)
        and x.shape[1:].is_fully_defined()
        and images(x) * math.prod(x.shape[1:]) >= least_values
        and not is_on_gpu(x)
        and is_onednn_enabled()
        and processor() in _MEASURED_PROCESSORS
    )


def images(x: Tensor) -> int:
    return x.shape[0] or _USUAL_IMAGES


def has_wide_vectors() -> bool:
    """With AVX-512, a multiplication costs half as much beside a trip to memory."""
    return processor()[1] == "avx512f"


def is_native_bfloat16(x: Tensor) -> bool:
    """Whether `x` is in bfloat16, and oneDNN will compute with the processor's own instructions for that type."""
    is_on_onednn = bool(_IS_WANTED.get()) and is_onednn_enabled() and not is_on_gpu(x)
    return x.dtype == tf.bfloat16 and is_on_onednn and has_bfloat16()


def is_on_gpu(x: Tensor) -> bool:
    return bool("GPU" in x.device if x.device else tf.config.get_visible_devices("GPU"))
