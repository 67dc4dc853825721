"""The images on which an export is calibrated and checked."""

import numpy as np
from PIL import Image

from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.loading.batches import ImageBatches
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import ModelInfo

_MANY_IMAGES, _DRAWN_IMAGES, _FEW_IMAGES = 200, 32, 4
_BATCH_SIZE = 32


def images_to_check(parts: dict[str, Source], info: ModelInfo, are_counted: bool, workers: int) -> np.ndarray:
    """Validation images, or drawn ones where there is no data. A few will do, unless the answers are counted."""
    if not parts:
        return drawn_images(info.preprocessing.size, _DRAWN_IMAGES if are_counted else _FEW_IMAGES)
    return _inputs(parts.get(VAL) or parts[TRAIN], info, _MANY_IMAGES if are_counted else _FEW_IMAGES, workers)


def images_to_calibrate(parts: dict[str, Source], info: ModelInfo, workers: int) -> np.ndarray:
    """Training images, if the data has any."""
    return _inputs(parts.get(TRAIN) or parts[VAL], info, _MANY_IMAGES, workers)


def drawn_images(size: tuple[int, int], count: int) -> np.ndarray:
    return np.stack([blotches(size, seed) for seed in range(count)])


def blotches(size: tuple[int, int], seed: int) -> np.ndarray:
    """Smooth colours, which a network takes more like a photo than it does noise."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4 << seed % 4, 4 << seed % 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def _inputs(whole: Source, info: ModelInfo, count: int, workers: int) -> np.ndarray:
    source = fixed_sample(relabel(whole, whole.classes, whole.name), count)
    with ImageBatches(source, info.preprocessing, _BATCH_SIZE, workers if len(source) > _BATCH_SIZE else 0) as batches:
        images = np.concatenate([batch.arrays["images"] for batch in batches.read()])
    if not len(images):
        raise UserError(f"None of the sampled images of {whole.name} can be read. Mend the files.")
    return images
