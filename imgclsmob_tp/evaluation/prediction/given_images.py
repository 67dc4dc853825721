"""Predictions for what a program has at hand: paths, Pillow images and arrays."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.evaluation.prediction.api import batch_predictions, refuse_features_of_export
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.loop import in_groups
from imgclsmob_tp.evaluation.scoring.scored_model import runner_for
from imgclsmob_tp.evaluation.scoring.trained_model import trained_model
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.names import with_backbone_for_embeddings
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.pixels import RgbConversion, file_of

Input = str | os.PathLike[str] | Image.Image | np.ndarray

_NO_PREDICTION = "It cannot be read, or the model's output for it is not finite. The warning has the reason."


def predict_inputs(config: Config, inputs: Input | Iterable[Input], embeddings: bool) -> list[dict[str, Any]]:
    if not (given := _listed(inputs)):
        return []
    config = with_backbone_for_embeddings(config) if embeddings else config
    run_model_code(config)
    are_paths, options = all(map(_is_path, given)), Options.of(config.data, lazy=False)

    @cache
    def files() -> Source:
        if not are_paths:
            raise UserError("pixel_range='auto' measures files. For images in memory, give it as LOW,HIGH.")
        return open_unlabelled(list(map(os.fspath, given)), options)

    weights, info = trained_model(config, files, takes_exports=True)
    refuse_features_of_export(weights, ["embeddings"] if embeddings else [])
    if not embeddings:
        require_head(weights, "With embeddings=True, this gives its features.")
    source = files() if are_paths else _InMemory(given, options, info.preprocessing.to_rgb)
    hardware = Hardware.of(config) if are_paths else replace(Hardware.of(config), workers=0)
    runner, count = runner_for(weights, info, source, hardware), config.top_ks[-1]
    answers = {}
    with runner.running("predicting", "predicted") as (towers, batches):
        for group in in_groups(batches, runner.towers):
            for batch, results in zip(group, towers(group), strict=True):
                for row, each in batch_predictions(source, batch.indices, results, count, info).items():
                    answers[int(batch.indices[row])] = each.answer | (
                        {"embedding": each.embedding} if embeddings else {}
                    )
    if not answers:
        raise UserError(f"No image of {source.name} gave a prediction. See the warnings above.")
    name_of = source.file if isinstance(source, _InMemory) else source.key
    return [{"file": name_of(index)} | answers.get(index, {"error": _NO_PREDICTION}) for index in range(len(source))]


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _listed(inputs: Any) -> list[Any]:
    if _is_path(inputs) or isinstance(inputs, Image.Image):
        return [inputs]
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).ndim in (2, 3) and array.dtype.kind != "O":
        return [array]
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise UserError(f"predict takes paths, Pillow images and arrays, not {type(inputs).__name__}.")
    return list(inputs)


class _InMemory(Source):
    """Each image is handed to the loader as a file of its pixels would be, so that both give the same answer."""

    def __init__(self, given: Sequence[Any], options: Options, to_rgb: RgbConversion) -> None:
        self._items: list[Any] = []
        self._to_rgb = to_rgb
        for are_paths, items in groupby(given, _is_path):
            if are_paths:
                files = open_unlabelled(list(map(os.fspath, items)), options)
                self._items += [(files, index) for index in range(len(files))]
            else:
                self._items += [item if isinstance(item, Image.Image) else self._checked(item) for item in items]
        self.name, self.classes, self.labels = "the inputs", ("unlabelled",), np.zeros(len(self._items), np.int32)

    def _checked(self, item: object) -> np.ndarray:
        array = np.asarray(item)
        has_channels = array.ndim == 3 and (array.shape[2] in (1, 3, 4) or bool(self._to_rgb.bands))
        is_image = array.size > 0 and (array.ndim == 2 or has_channels)
        if not is_image or array.dtype.kind not in "uif":
            raise UserError(
                "An array must be one image of shape (height, width), or with 3 channels (RGB) or 4 (RGBA) last, "
                f"not {array.dtype} of shape {array.shape}. Give a stack of grey images as a list."
            )
        if array.dtype not in (np.uint8, np.uint16) and not self._to_rgb.pixel_range:
            raise UserError(
                f"An array of {array.dtype} does not say which value is white. Give uint8 pixels that are not "
                "normalised, or set pixel_range, such as '0,1'."
            )
        return array[..., 0] if array.shape[2:] == (1,) else array

    def __len__(self) -> int:
        return len(self._items)

    def read(self, index: int) -> bytes:
        item, encoded = self._items[index], io.BytesIO()
        if isinstance(item, tuple):
            return item[0].read(item[1])
        try:
            self._picture(item).save(encoded, "PPM")
        except (OSError, ValueError) as error:  # Pillow reads a file only when its pixels are needed
            raise UnreadableImage(str(error)) from None
        return encoded.getvalue()

    def _picture(self, item: Image.Image | np.ndarray) -> Image.Image:
        if isinstance(item, np.ndarray):
            return self._to_rgb.of_array(item)
        picture = self._to_rgb(item, file_of(item) if self._to_rgb.pixel_range else None)
        if picture is not item:
            picture.info |= item.info  # a conversion may lose the note of which way is up
        return ImageOps.exif_transpose(picture)

    def file(self, index: int) -> str | None:
        item = self._items[index]
        return item[0].key(item[1]) if isinstance(item, tuple) else str(getattr(item, "filename", "")) or None

    def key(self, index: int) -> str:
        return self.file(index) or f"image {index}"

    def fingerprint(self) -> str:
        return self.name
