"""Whether a quicker, less exact way to run a frozen network is close enough to float32 on the images at hand."""

import numpy as np

from imgclsmob_tp.data.loading.reading import ValidationReader, fill
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import Weights

LEAST_IMAGES = 200  # with fewer, the comparison takes as long as it could save
_SAMPLE = 16
_MOST_GAP = 0.35


def sample_pixels(source: Source, steps: Preprocessing) -> np.ndarray:
    """The same images whatever the seed. One that cannot be read is black."""
    sample = fixed_sample(source, _SAMPLE)
    pixels = np.zeros((len(sample), *steps.shape), np.uint8)
    fill(ValidationReader(sample, steps), np.arange(len(sample)), 0, pixels)
    return pixels


def relative_gap(exact: np.ndarray, quick: np.ndarray) -> float:
    """The error of a typical value, as a share of how much that value differs from image to image."""
    variances = exact.var(axis=0)
    return float(np.sqrt(np.mean((quick - exact) ** 2 / np.maximum(variances, 1e-6 * variances.mean() + 1e-30))))


def agrees(gap: float) -> bool:
    return gap <= _MOST_GAP


def is_mostly_dense(weights: Weights) -> bool:
    """Only dense layers gain from 8-bit products. onnxruntime's dynamic convolutions are slower than float ones."""
    sizes = [(array.ndim == 2, array.size) for name, array in weights.items() if name.endswith("kernel")]
    return 2 * sum(size for is_dense, size in sizes if is_dense) > sum(size for _, size in sizes)
