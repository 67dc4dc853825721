"""How fast one tower and all cards train on noise, and how fast the loader makes images."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.data.loading.loader import Loader
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.loading.streams import Sampling
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.resolve import Dataset, resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime import cuda, machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.tools.doctor.checks import Check
from imgclsmob_tp.tools.doctor.facts import Facts
from imgclsmob_tp.tools.doctor.trials import Series, Trials, TrialSettings
from imgclsmob_tp.training.learning import augmentation_of

_DEFAULTS = {"gpu": ("resnet50", 64), "cpu": ("resnet18", 8)}  # a model and a batch that are timed in seconds
_HALF = {7: "fp16", 8: "bf16"}  # by compute capability, as --precision auto chooses
_PHOTO_SIZE, _PHOTOS = (500, 375), 64  # ImageNet's usual size
_LOADER_BATCH, _LOADER_SECONDS = 64, 3


@dataclass(frozen=True)
class ModelSpeed:
    settings: TrialSettings
    images_per_s: float | None = None
    error: str | None = None

    @property
    def is_fault(self) -> bool:
        """A run does without NCCL unless it is asked for."""
        return self.error is not None and "all_reduce" not in self.settings


def fastest(speeds: Sequence[ModelSpeed]) -> ModelSpeed | None:
    return max((each for each in speeds if each.images_per_s), key=lambda each: each.images_per_s or 0, default=None)


@dataclass(frozen=True)
class LoaderSpeed:
    data: str
    workers: int
    images_per_s: float


def timed_model(name: str | None, batch_size: int | None, input_size: int | None, facts: Facts) -> dict[str, Any]:
    """The settings that all the timings share."""
    device = "gpu" if facts.cards else "cpu"
    usual_name, usual_size = _DEFAULTS[device]
    return {
        "model": name or usual_name,
        "batch_size": batch_size or usual_size,
        "input_size": input_size,
        "device": device,
    }


def time_model(timed: dict[str, Any], facts: Facts, checks: Sequence[Check], trials: Trials) -> list[ModelSpeed]:
    """In float32, and on a card also in the quickest way that every card got right."""
    common = timed | {"fake_data": True}
    faulty = [
        (each.settings["precision"], each.settings["xla"])
        for each in checks
        if each.is_fault and "trainer" not in each.settings
    ]
    if ("fp32", False) in faulty:
        return []
    ways = [("fp32", False)]
    if facts.cards:
        half = _HALF.get(min(8, *(card.capability[0] for card in facts.cards)), "fp32")
        ways += [way for way in ((half, True), (half, False), ("fp32", True)) if way not in faulty + ways][:1]
    each_way = [common | {"precision": precision, "xla": xla} for precision, xla in ways]
    return _timed(Series(cuda.visible_names(min(1, len(facts.cards))), each_way), trials)


def time_trainers(facts: Facts, checks: Sequence[Check], on_one: ModelSpeed | None, trials: Trials) -> list[ModelSpeed]:
    """On all cards, each trainer and all-reduce that summed rightly, with the settings that were fastest on one."""
    right = [each.settings for each in checks if "trainer" in each.settings and each.status == "ok"]
    if not (facts.cards and on_one and right):
        return []
    each_way = [summing | on_one.settings for summing in right]
    return _timed(Series(cuda.visible_names(len(facts.cards)), each_way), trials)


def _timed(series: Series, trials: Trials) -> list[ModelSpeed]:
    (outcomes,) = trials.run([series])
    return [
        ModelSpeed(settings, outcome.get("images_per_s"), outcome.get("error"))
        for settings, outcome in zip(series.trials, outcomes, strict=True)
    ]


def own_images(data: Dataset) -> Source | None:
    """The training images, if the settings name any."""
    if not data.settings.given & {"data_dir", "train_data"}:
        return None
    if (source := data.parts.get(TRAIN)) is None:
        raise UserError(f"{data.settings.data_dir} has no training images. Name them with --train-data.")
    return source


def time_loader(source: Source | None, side: int, asked_workers: int | None) -> LoaderSpeed:
    """With the default augmentation. Without a source, on drawn images that decode like photos."""
    if source is None:
        with tempfile.TemporaryDirectory() as folder:
            _draw_photos(Path(folder))
            drawn = resolve_data(Settings(train_data=folder)).train
            return replace(time_loader(drawn, side, asked_workers), data="drawn {}x{} JPEGs".format(*_PHOTO_SIZE))
    workers, batch_size = machine.worker_count(asked_workers), min(_LOADER_BATCH, len(source))
    with Loader(TrainingReader(source, augmentation_of(Settings()), 0), (side, side), batch_size, workers) as loader:
        batches = loader.load(Sampling(source, Lanes(), batch_size, 0).requests(0))
        for _ in range(2 * workers + 1):  # until every worker has started, and what they had made ahead is used up
            next(batches)
        began, images = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < _LOADER_SECONDS:
            images += len(next(batches).labels)
    return LoaderSpeed(source.name, workers, images / seconds)


def _draw_photos(folder: Path) -> None:
    """Blotches with grain, which take about 100 kB each, as ImageNet's photos do."""
    random = np.random.default_rng(0)
    for number in range(_PHOTOS):
        blotches = Image.fromarray(random.integers(40, 216, (12, 16, 3), np.uint8)).resize(_PHOTO_SIZE)
        grain = random.integers(-25, 26, (*_PHOTO_SIZE[::-1], 1))
        (path := folder / f"class{number % 2}" / f"{number}.jpg").parent.mkdir(exist_ok=True)
        Image.fromarray(np.clip(np.array(blotches) + grain, 0, 255).astype(np.uint8)).save(path, quality=90)
