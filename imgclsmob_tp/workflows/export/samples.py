"""The images on which an export is calibrated and checked."""

import numpy as np
from PIL import Image

from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.layouts.detect import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation.scoring.loop import ImageBatches
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import ModelInfo

_INT8_IMAGES, _FLOAT_IMAGES = 200, 4
_BATCH_SIZE = 32


def samples(
    parts: dict[str, Source], info: ModelInfo, int8: bool, workers: int
) -> tuple[np.ndarray | None, np.ndarray]:
    """Training images to calibrate on, and validation images to check on.

    One part stands in for a missing other, and drawn images stand in where there is no data.
    """
    if not parts:
        return None, np.stack([blotches(info.preprocessing.size, seed) for seed in range(_FLOAT_IMAGES)])
    checked = _inputs(parts.get(VAL) or parts[TRAIN], info, _INT8_IMAGES if int8 else _FLOAT_IMAGES, workers)
    if not int8:
        return None, checked
    has_both = TRAIN in parts and VAL in parts
    return _inputs(parts[TRAIN], info, _INT8_IMAGES, workers) if has_both else checked, checked


def blotches(size: tuple[int, int], seed: int) -> np.ndarray:
    """Smooth colours, which a network takes more like a photo than it does noise."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4 << seed, 4 << seed, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def _inputs(whole: Source, info: ModelInfo, count: int, workers: int) -> np.ndarray:
    source = fixed_sample(relabel(whole, whole.classes, whole.name), count)
    with ImageBatches(source, info.preprocessing, _BATCH_SIZE, workers if len(source) > _BATCH_SIZE else 0) as batches:
        images = np.concatenate([batch.arrays["images"] for batch in batches.read()])
    if not len(images):
        raise UserError(f"None of the sampled images of {whole.name} can be read. Mend the files.")
    return images
