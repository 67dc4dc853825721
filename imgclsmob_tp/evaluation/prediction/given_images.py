"""Predictions for what a program has at hand: paths, Pillow images and arrays."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
from PIL import Image, ImageOps

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.resolve import Dataset, resolve_data
from imgclsmob_tp.data.source import Labels, Source, UnreadableImage
from imgclsmob_tp.evaluation.prediction.predict import batch_predictions, refuse_features_of_export
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.predictor import Predictor
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.pixels import RgbConversion, file_of

Input = str | os.PathLike[str] | Image.Image | np.ndarray

_NO_PREDICTION = "It cannot be read, or the model's output for it is not finite. The warning has the reason."


def predict(config: Config, inputs: Input | Iterable[Input], *, embeddings: bool = False) -> list[dict[str, Any]]:
    """A dict for each image, in order, with its `file` and `top` classes, or else an `error`.

    An input is the path of an image, a folder or a manifest; a Pillow image; or an RGB or grey array, or a batch.
    """
    if not (given := _listed(inputs)):
        return []
    model = resolve_model(config, Purpose.EMBED if embeddings else Purpose.RUN)
    refuse_features_of_export(model, ["embeddings"] if embeddings else [])
    if not embeddings:
        model.require_head("With embeddings=True, this gives its features.")
    data = resolve_data(config, model)
    files = data.open_unlabelled(list(map(os.fspath, given))) if all(map(_is_path, given)) else None
    model = with_inputs(model, config.inputs, lambda: files or _refuse_to_measure())
    source = files or _InMemory(given, data, model.info.preprocessing.to_rgb)
    hardware = config.hardware if files else replace(config.hardware, num_data_workers=0)
    answers = {}
    with Predictor(model, hardware).run(source, "predicting") as results:
        for batch, outputs in results:
            for row, each in batch_predictions(source, batch.indices, outputs, config.top_ks[-1], model).items():
                answers[int(batch.indices[row])] = each.answer | ({"embedding": each.embedding} if embeddings else {})
    if not answers:
        raise UserError(f"No image of {source.name} gave a prediction. See the warnings above.")
    name_of = source.file if isinstance(source, _InMemory) else source.key
    return [{"file": name_of(index)} | answers.get(index, {"error": _NO_PREDICTION}) for index in range(len(source))]


def _refuse_to_measure() -> NoReturn:
    raise UserError("pixel_range='auto' measures files. For images in memory, give it as LOW,HIGH.")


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

    def __init__(self, given: Sequence[Any], data: Dataset, to_rgb: RgbConversion) -> None:
        self._items: list[Any] = []
        self._to_rgb = to_rgb
        for are_paths, items in groupby(given, _is_path):
            if are_paths:
                files = data.open_unlabelled(list(map(os.fspath, items)))
                self._items += [(files, index) for index in range(len(files))]
            else:
                self._items += [item if isinstance(item, Image.Image) else self._checked(item) for item in items]
        self.name, self.labels = "the inputs", Labels.none(len(self._items))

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
