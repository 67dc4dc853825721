"""Arrays that TensorFlow takes as they are. It copies any that does not start at a multiple of 64 bytes."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

ALIGNMENT = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def aligned_copy(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":  # TensorFlow converts text and objects anyway
        return array.copy()
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


Arrays = dict[str, np.ndarray]  # a model's inputs or outputs, by name
