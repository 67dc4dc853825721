"""Predictions for what a program has at hand: paths, Pillow images and arrays."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PIL import Image, ImageFile, ImageOps

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options, is_position
from imgclsmob_tp.data.resolve import Dataset, resolve_data
from imgclsmob_tp.data.shards.arrow_tables import is_named_for_image_bytes
from imgclsmob_tp.data.source import Details, Labels, Source, UnreadableImage
from imgclsmob_tp.data.splits.groups import case_details
from imgclsmob_tp.data.tables.columns import candidates, plain, the_one, with_recorded
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.evaluation.prediction.cases import CaseOutputs
from imgclsmob_tp.evaluation.prediction.predict import batch_answers, batch_predictions, refuse_features_of_export
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import Predictor
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.frames import (
    cells_of,
    columns_of,
    count_rows,
    has_pixels,
    image_as_file,
    is_path,
    is_table,
    to_arrow,
    write_parquet,
)
from model_zoo.pixels import RgbConversion, file_of
from model_zoo.weights.source import names_weights

_NO_PREDICTION = "It cannot be read, or the model's output for it is not finite. The warning has the reason."
_NO_CASE_PREDICTION = "One of its images has no prediction. The warning has the reason."


def predict(config: Config | str | os.PathLike[str], inputs: Any, *, embeddings: bool = False) -> list[dict[str, Any]]:
    """A dict for each image, in order, with its `file` and `top` classes, or else an `error`.

    An input is the path of an image, a folder or a manifest; a Pillow image; or an RGB or grey array, or a batch.
    `inputs` is one of those, a list of them, or a table in memory. `config` may be just a model's path or name.
    A model of cases gives a dict for each case, with its `group` and `files`.
    """
    config = config_for(config)
    model = resolve_model(config, Purpose.EMBED if embeddings else Purpose.RUN)
    refuse_features_of_export(model, ["embeddings"] if embeddings else [])
    if not embeddings:
        model.require_head("With embeddings=True, this gives its features.")
    model = with_pool_groups(model, config.pool_groups)
    data = resolve_data(config, model)
    if not (given := listed(inputs, data)):
        return []
    files = open_files(given, inputs, data, model) if all(map(is_path, given)) else None
    model = with_inputs(model, config.inputs, lambda: files or refuse_to_measure())
    source = files or InMemory(given, data, model.info.preprocessing.to_rgb)
    add_given_columns(source, inputs, data)
    name_of = source.file if isinstance(source, InMemory) else source.key
    by_case = CaseOutputs(with_given_cases(source, inputs, data), model) if model.record.pooling else None
    answers = {}
    with Predictor(model, config.hardware).run(source, "predicting", has_workers=bool(files)) as results:
        for batch, outputs in results:
            if by_case:
                by_case.add(batch.indices, outputs)
            for row, each in batch_predictions(source, batch.indices, outputs, config.top_ks[-1], model).items():
                answers[int(batch.indices[row])] = each.answer | ({"embedding": each.embedding} if embeddings else {})
    if not answers:
        raise UserError(f"No image of {source.name} gave a prediction. See the warnings above.")
    if by_case:
        return _case_answers(by_case, model, config.top_ks[-1], name_of, answers if embeddings else None)
    return [{"file": name_of(index)} | answers.get(index, {"error": _NO_PREDICTION}) for index in range(len(source))]


def _case_answers(
    by_case: CaseOutputs,
    model: Model,
    count: int,
    name_of: Callable[[int], str | None],
    with_embeddings: Mapping[int, dict[str, Any]] | None,
) -> list[dict[str, Any]]:
    cases, answers = by_case.cases, dict[int, Any]()
    for numbers, outputs in by_case.batches():
        answers.update(zip(numbers.tolist(), batch_answers(model, outputs, count), strict=True))
    results = []
    for case in range(len(cases)):
        images, answer = cases.members(case).tolist(), answers.get(case, {"error": _NO_CASE_PREDICTION})
        results.append({"group": cases.name_of(case), "files": list(map(name_of, images))} | answer)
        if with_embeddings and case in answers:
            results[-1]["embeddings"] = np.stack([with_embeddings[image]["embedding"] for image in images])
    return results


def open_files(paths: Sequence[Any], inputs: Any, data: Dataset, model: Model, with_inputs: bool = True) -> FileSource:
    """`paths` are those that `listed` has found in `inputs`. A table in memory has their cases and columns itself."""
    as_cases = bool(model.record.pooling) and not is_table(inputs)
    return data.open_unlabelled(list(map(os.fspath, paths)), with_inputs and not is_table(inputs), as_cases)


def add_given_columns(source: Source, inputs: Any, data: Dataset) -> None:
    """The model's input columns, from a table in memory. Manifests have brought theirs."""
    reader = data.new_inputs()
    if reader.specs and is_table(inputs):
        source.details = Details(columns=reader.read_given(columns_of(inputs)[0], "the table"))
    elif reader.specs and isinstance(source, InMemory):
        raise UserError(
            f"The model takes {first_few(spec.name for spec in reader.specs)} beside each image. Give a table, such as "
            "a DataFrame or a dict of lists, with a column of images and those columns."
        )


def with_given_cases(source: Source, inputs: Any, data: Dataset) -> Source:
    """A table's cases are in its group column. Images in memory that come without one are all one case."""
    title, cells = data.case_column(), None
    if is_table(inputs) and title:
        columns = {plain(name): each for name, each in columns_of(inputs)[0].items()}
        if plain(title) not in columns:
            raise UserError(
                f"The answers are for cases, and the table has no column {title!r} to say which images are one. "
                "Name its column as group_column, or set pool_groups=False to take each image alone."
            )
        cells = list(map(as_text, columns[plain(title)]))
    if source.groups is None:
        source.details = case_details(source, title, cells)
    return source


def refuse_to_measure() -> NoReturn:
    raise UserError("pixel_range='auto' measures files. For images in memory, give it as LOW,HIGH.")


def config_for(model: str | os.PathLike[str] | Config, **settings: Any) -> Config:
    """The request that names a model. Whatever lies at a path comes before a published model of that name."""
    if isinstance(model, Config):
        return Config(**model.given() | settings) if settings else model
    if not is_path(model):
        raise UserError(f"A model is given by its path, its published name or a Config, not {type(model).__name__}.")
    name = os.fspath(model)
    is_published = not Path(name).expanduser().exists() and names_weights(name)
    naming: dict[str, Any] = {"model": name, "use_pretrained": True} if is_published else {"resume": name}
    return Config(**naming | settings)


def listed(inputs: Any, data: Dataset) -> list[Any]:
    """Paths and images. A table gives one for each of its rows."""
    if is_path(inputs) or isinstance(inputs, Image.Image):
        return [inputs]
    if is_table(inputs):
        return _images_of_rows(columns_of(inputs)[0], data)
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).ndim in (2, 3) and array.dtype.kind != "O":
        return [array]
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise UserError(f"predict takes paths, tables, Pillow images and arrays, not {type(inputs).__name__}.")
    return [_image_in(cell) for cell in cells_of(inputs, "The input")]


def _image_in(cell: Any) -> Any:
    """Hugging Face's cell has an image's bytes, or else its path."""
    return cell.get("path") if isinstance(cell, dict) and not has_pixels(cell) else cell


def _images_of_rows(columns: dict[str, list[Any]], data: Dataset) -> list[Any]:
    if not count_rows(columns):
        return []
    header, settings = list(columns), data.settings
    chosen = with_recorded(Options.of(settings, lazy=False).columns, header).image
    if chosen and is_position(chosen) and chosen not in header and int(chosen) <= len(header):
        chosen = header[int(chosen) - 1]
    held = [name for name in header if any(has_pixels(cell) or _is_file(name, cell) for cell in columns[name])]
    named = next(iter(candidates(held, "image", chosen)), [])
    if named or (held and not chosen):
        name = held[the_one(named or range(len(held)), held, "image", chosen, "The table")]
        return [{"bytes": cell} if isinstance(cell, bytes) else _image_in(cell) for cell in columns[name]]
    # The reader of manifests finds the column of paths, and the files that its cells mean.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        write_parquet(
            to_arrow({name: [None] * len(cells) if name in held else cells for name, cells in columns.items()}, {}),
            path,
        )
        options = replace(Options.of(settings, lazy=False), image_root=settings.image_root or ".")
        try:
            files = open_unlabelled([str(path)], options)
        except UserError as error:
            raise UserError(str(error.args[0]).replace(str(path), "the table")) from None
    return [files.key(index) for index in range(len(files))]


def _is_file(column: str, cell: object) -> bool:
    return isinstance(cell, bytes) and is_named_for_image_bytes(column)


def _is_unopened(item: object) -> bool:
    """Whether a Pillow image is still just its file: not loaded, at its first frame, and with no draft asked for."""
    if not isinstance(item, ImageFile.ImageFile) or item.format not in ("JPEG", "MPO", "PNG"):
        return False
    return bool(item.tile) and not item.decoderconfig and item.tell() == 0


class InMemory(Source):
    """Each image is handed to the loader as a file of its pixels would be, so that both give the same answer."""

    def __init__(self, given: Sequence[Any], data: Dataset, to_rgb: RgbConversion) -> None:
        self._items: list[Any] = []
        self._to_rgb = to_rgb
        for are_paths, items in groupby(given, is_path):
            if are_paths:
                files = data.open_unlabelled(list(map(os.fspath, items)))
                self._items += [(files, index) for index in range(len(files))]
            else:
                self._items += [item if isinstance(item, Image.Image | dict) else self._checked(item) for item in items]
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
        if array.dtype not in (np.uint8, np.uint16) and not (self._to_rgb.pixel_range or self._to_rgb.band_ranges):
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
        if isinstance(item, dict):
            return item["bytes"]
        try:
            # Loading it would leave its pixels with the caller's image, and a list of photos would fill the memory.
            if _is_unopened(item) and (data := file_of(item)):
                return data
            if self._to_rgb.is_stack:  # Pillow may have opened only some bands of a TIFF
                is_tiff = isinstance(item, Image.Image) and item.format == "TIFF"
                return (is_tiff and file_of(item)) or image_as_file(item, self.key(index))["bytes"]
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
        if isinstance(item, dict):
            return item.get("path")
        return item[0].key(item[1]) if isinstance(item, tuple) else str(getattr(item, "filename", "")) or None

    def key(self, index: int) -> str:
        return self.file(index) or f"image {index}"

    def fingerprint(self) -> str:
        return self.name
