"""The images on which an export is calibrated and checked."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.loading.batches import ImageBatches
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import Subset, fixed_sample
from imgclsmob_tp.evaluation.known_classes import under_model
from imgclsmob_tp.evaluation.scoring import resamples_of
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.metrics.resampling import Resamples
from model_zoo.weights.model_file import ModelInfo

_MANY_IMAGES, _DRAWN_IMAGES, _FEW_IMAGES = 200, 32, 4
_BATCH_SIZE = 32
_MOST_BYTES = 2**28  # of the sampled images, which are all held at once


class Truth(NamedTuple):
    """The labels of those of the check's images that are validation images of the model's classes."""

    rows: np.ndarray
    labels: np.ndarray
    resamples: Resamples


def images_to_check(
    parts: dict[str, Source], model: Model, are_counted: bool, workers: int
) -> tuple[np.ndarray, Arrays, Truth | None]:
    """Validation images and their input columns, or made-up ones. A few will do, unless the answers are counted."""
    if not parts:
        steps = model.info.preprocessing
        images = drawn_images(steps.size, _DRAWN_IMAGES if are_counted else _FEW_IMAGES, steps.channels)
        return images, model.input_columns.examples(len(images)), None
    count = _MANY_IMAGES if are_counted else _FEW_IMAGES
    images, source = _inputs(parts.get(VAL) or parts[TRAIN], model.info, count, workers)
    columns = model.input_columns.values_in(source)
    has_errors = source.targets.label_form == model.targets.label_form and not model.info.has_one_class
    if not (are_counted and VAL in parts and has_errors):
        return images, columns, None
    labelled, rows = under_model(source, model)
    truth = Truth(rows, labelled.labels_of(np.arange(len(rows))), resamples_of(labelled)) if len(rows) else None
    return images, columns, truth


def images_to_calibrate(parts: dict[str, Source], info: ModelInfo, workers: int) -> np.ndarray:
    """Training images, if the data has any."""
    return _inputs(parts.get(TRAIN) or parts[VAL], info, _MANY_IMAGES, workers)[0]


def drawn_images(size: tuple[int, int], count: int, channels: int = 3) -> np.ndarray:
    threes = [[blotches(size, seed + count * first) for first in range(0, channels, 3)] for seed in range(count)]
    return np.stack([np.dstack(each)[..., :channels] for each in threes])


def blotches(size: tuple[int, int], seed: int) -> np.ndarray:
    """Smooth colours, which a network takes more like a photo than it does noise."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4 << seed % 4, 4 << seed % 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def _inputs(whole: Source, info: ModelInfo, count: int, workers: int) -> tuple[np.ndarray, Source]:
    """The sampled images that can be read, as the model takes them and as a source."""
    steps, size = info.preprocessing, info.preprocessing.images_for(_BATCH_SIZE)
    count = min(count, max(_FEW_IMAGES, _MOST_BYTES // math.prod(steps.shape)))
    source = fixed_sample(relabel(whole, whole.classes, whole.name), count)
    with ImageBatches(source, steps, size, workers if len(source) > _BATCH_SIZE else 0) as batches:
        read = [(batch.arrays["images"], batch.indices) for batch in batches.read()]
        images, indices = map(np.concatenate, zip(*read, strict=True))
    if not len(images):
        raise UserError(f"None of the sampled images of {whole.name} can be read. Mend the files.")
    return images, Subset(source, indices, source.name)
