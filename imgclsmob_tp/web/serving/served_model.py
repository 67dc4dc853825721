"""A model that stays loaded, and answers through the same code as `predict`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.prediction.api import batch_predictions
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.loop import Batch, images_key
from imgclsmob_tp.evaluation.scoring.runner import OpenTowers, Runner
from imgclsmob_tp.evaluation.scoring.scored_model import runner_for
from imgclsmob_tp.evaluation.scoring.trained_model import trained_model
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo

Answer = dict[str, Any]
Views = list[np.ndarray]  # one image's pixels under each preprocessing of an ensemble's members


class ServedModel:
    def __init__(self, info: ModelInfo, runner: Runner, towers: OpenTowers, top_k: int) -> None:
        self._info, self._runner, self._towers, self._top_k = info, runner, towers, top_k
        self.batch_size = towers.batch_size

    @classmethod
    @contextmanager
    def open(cls, config: Config) -> Iterator[ServedModel]:
        """The model has answered once by then, so one that cannot run is refused before any client comes."""
        run_model_code(config)
        weights, info = trained_model(config, _no_images_to_measure, takes_exports=True)
        require_head(weights)
        runner = runner_for(weights, info, _UPLOADS, Hardware.of(config))
        with runner.serving() as towers:
            model = cls(info, runner, towers, config.top_ks[-1])
            model.answers([[np.zeros((*steps.size, 3), np.uint8) for steps in runner.preprocessings]])
            yield model

    def prepare(self, data: bytes, max_pixels: int) -> Views:
        """Raises UnreadableImage. Any number of threads may call it at once."""
        return [
            steps.resized(EncodedImage(data, steps.to_rgb, max_pixels).decode())
            for steps in self._runner.preprocessings
        ]

    def answers(self, images: Sequence[Views]) -> list[Answer | None]:
        """The towers share up to `batch_size` images evenly. None stands for an output that is not finite."""
        batches = []
        for rows in np.array_split(np.arange(len(images)), min(self._runner.towers, len(images))):
            views = zip(*(images[row] for row in rows), strict=True)
            batches.append(Batch({images_key(number): np.stack(own) for number, own in enumerate(views)}, rows))
        answers: list[Answer | None] = [None] * len(images)
        for batch, outputs in zip(batches, self._towers.run(batches), strict=True):
            for row, each in batch_predictions(_UPLOADS, batch.indices, outputs, self._top_k, self._info).items():
                answers[batch.indices[row]] = each.answer
        return answers

    def description(self) -> dict[str, Any]:
        """It has nothing of the model's training, whose record names the owner's files."""
        info = self._info
        classes = {"classes": info.classes, "class_names": list(map(readable_name, info.classes))}
        return {
            "model": info.name,
            **({"targets": info.targets} if info.targets else classes | {"multi_label": info.multi_label}),
            "preprocessing": info.preprocessing.to_json(),
            "calibration": info.calibration.summary() if info.calibration else None,
            "runtime": self._towers.place,
            "batch_size": self.batch_size,
        }


class _Uploads(Source):
    """Stands in for the source that a runner is made for. The images come from requests, and have no end."""

    name, classes, labels = "the requests", (), None

    def __len__(self) -> int:
        return 2**31

    def read(self, index: int) -> bytes:
        raise IndexError(index)

    def key(self, index: int) -> str:
        return "an uploaded image"

    def fingerprint(self) -> str:
        return self.name


_UPLOADS = _Uploads()


def _no_images_to_measure() -> NoReturn:
    raise UserError("--pixel-range auto measures a data set, and serve has none. Give it as LOW,HIGH.")
