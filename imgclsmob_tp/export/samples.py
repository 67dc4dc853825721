"""The images on which an export is calibrated and checked."""

import numpy as np
from PIL import Image

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.datasets import open_parts
from imgclsmob_tp.data.labels import relabel
from imgclsmob_tp.data.layouts.detect import TRAIN, VAL
from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.data.loading.reading import SKIPPED, ValidationReader
from imgclsmob_tp.data.loading.streams import log_unreadable
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import ModelInfo

_INT8_IMAGES, _FLOAT_IMAGES = 200, 4
_BATCH_SIZE = 32


def names_data(config: Config) -> bool:
    return bool(config.given().keys() & {"data_dir", "train_data", "val_data"})


def data_samples(config: Config, info: ModelInfo, int8: bool) -> tuple[np.ndarray | None, np.ndarray]:
    """Training images to calibrate on, and validation images to check on. One part stands in for a missing other."""
    parts = open_parts(config, lazy=False)
    checked = _inputs(parts.get(VAL) or parts[TRAIN], info, _INT8_IMAGES if int8 else _FLOAT_IMAGES, config)
    if not int8:
        return None, checked
    return _inputs(parts[TRAIN], info, _INT8_IMAGES, config) if len(parts) > 1 else checked, checked


def drawn_images(info: ModelInfo) -> np.ndarray:
    return np.stack([blotches(info.preprocessing.size, seed) for seed in range(_FLOAT_IMAGES)])


def blotches(size: tuple[int, int], seed: int) -> np.ndarray:
    """Smooth colours, which a network takes more like a photo than it does noise."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4 << seed, 4 << seed, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def _inputs(whole: Source, info: ModelInfo, count: int, config: Config) -> np.ndarray:
    source, steps = fixed_sample(relabel(whole, whole.classes, whole.name), count), info.preprocessing
    workers = machine.worker_count(config.num_data_workers) if len(source) > _BATCH_SIZE else 0
    with Loader(ValidationReader(source, steps), steps.size, _BATCH_SIZE, workers) as loader:
        batches = log_unreadable(loader.load(map(Request, validation_batches(len(source), _BATCH_SIZE))), source)
        images = np.concatenate([batch.images[batch.labels != SKIPPED] for batch in batches])
    if not len(images):
        raise UserError(f"None of the sampled images of {whole.name} can be read. Mend the files.")
    return images
