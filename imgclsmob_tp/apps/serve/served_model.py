"""A model that stays loaded, and answers through the same code as `predict`."""

from __future__ import annotations

import base64
import io
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from imgclsmob_tp.apps.serve.uploads import Fields
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.loading.batches import images_key
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.evaluation.prediction.predict import batch_answers
from imgclsmob_tp.models.input_columns import rows_of
from imgclsmob_tp.models.overlays import defect_picture
from imgclsmob_tp.models.predictor import LOGITS, PATCH_DISTANCES, UNKNOWN_SCORE, Predict, Predictor
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.pooling import case_gate_scores, case_logits
from model_zoo.weights.classes import readable_name

Answer = dict[str, Any]
Views = list[np.ndarray]  # one image's pixels under each preprocessing of an ensemble's members


class ServedModel:
    def __init__(self, predictor: Predictor, predict: Predict, top_k: int, data: Dataset) -> None:
        self._predictor, self._predict, self._top_k = predictor, predict, top_k
        self._info, self.batch_size = predictor.model.info, predictor.batch_size * predictor.towers
        self.takes_cases = bool(predictor.model.record.pooling)
        self.field_names = list(dict.fromkeys(spec.name for spec in predictor.model.input_specs))
        self._data = data  # it says how the fields are read

    @classmethod
    @contextmanager
    def open(cls, predictor: Predictor, top_k: int, data: Dataset) -> Iterator[ServedModel]:
        """The model has answered once by then, so one that cannot run is refused before any client comes."""
        with predictor.open() as predict:
            model = cls(predictor, predict, top_k, data)
            black = [np.zeros(steps.shape, np.uint8) for steps in predictor.preprocessings]
            model.answers([black], model.columns_in({name: [""] for name in model.field_names}, 1))
            yield model

    def prepare(self, data: bytes, max_pixels: int) -> Views:
        """Raises UnreadableImage. Any number of threads may call it at once."""
        return [
            steps.resized(*EncodedImage(data, steps.to_rgb, max_pixels).decode_threes())
            for steps in self._predictor.preprocessings
        ]

    def columns_in(self, fields: Fields, images: int) -> list[Arrays]:
        """Each image's input columns, as a batch of one. Raises UserError if the fields do not give them."""
        for name in self.field_names:
            if name not in fields:
                raise UserError(
                    f"The request has no field {name!r}, which the model takes beside the image. Send a form with "
                    f"it, as curl -F file=@photo.jpg -F {shlex.quote(name + '=VALUE')} does. An empty value is a "
                    "missing one."
                )
            if len(fields[name]) not in (1, images):
                raise UserError(
                    f"The form has {counted(images, 'file')} and the field {name!r} {len(fields[name]):,} times. "
                    "Send it once for all the files, or once for each."
                )
        reader, cells = (
            self._data.new_inputs(),
            {name: texts * (images // len(texts)) for name, texts in fields.items()},
        )
        read = reader.read_given(cells, "the form")
        values = {spec.key: spec.values_of(read[spec.key]) for spec in reader.specs}
        return [rows_of(values, slice(row, row + 1)) for row in range(images)]

    def notes_on(self, columns: Sequence[Arrays]) -> Answer:
        """For the answer of those images, if their values are unlike the training's."""
        notes = self._predictor.about_novel(_joined(columns))
        return {"notes": notes} if notes else {}

    def answers(self, images: Sequence[Views], columns: Sequence[Arrays]) -> list[Answer | None]:
        """The towers share up to `batch_size` images evenly. None stands for an output that is not finite."""
        batches = []
        for rows in np.array_split(np.arange(len(images)), min(self._predictor.towers, len(images))):
            views = zip(*(images[row] for row in rows), strict=True)
            batches.append({images_key(number): np.stack(pixels) for number, pixels in enumerate(views)})
            batches[-1] |= _joined([columns[row] for row in rows])
        return [answer for outputs in self._predict(batches) for answer in self._with_distances(outputs)]

    def _with_distances(self, outputs: Arrays) -> list[Answer | None]:
        """The patches' distances ride along for `heatmap`, and are taken out before an answer is sent.

        An image of a case has no answer of its own, and gives its outputs for `case_answer`.
        """
        answers = batch_answers(self._predictor.model, outputs, self._top_k)
        if self.takes_cases:
            kept = {name: outputs[name] for name in (LOGITS, UNKNOWN_SCORE) if name in outputs}
            return [each and {name: kept[name][row] for name in kept} for row, each in enumerate(answers)]
        if PATCH_DISTANCES not in outputs:
            return answers
        pairs = zip(answers, outputs[PATCH_DISTANCES], strict=True)
        return [answer and answer | {PATCH_DISTANCES: distances} for answer, distances in pairs]

    def case_answer(self, images: Sequence[Answer]) -> Answer:
        """From what `answers` gave for each image of one case."""
        model, outputs = self._predictor.model, {name: np.stack([each[name] for each in images]) for name in images[0]}
        pooled = {
            LOGITS: case_logits(numpy_ops, model.targets, model.record.pooling, outputs[LOGITS].astype(np.float64))
        }
        if UNKNOWN_SCORE in outputs:
            pooled[UNKNOWN_SCORE] = case_gate_scores(model.record.pooling, outputs[UNKNOWN_SCORE], None)
        (answer,) = batch_answers(model, pooled, self._top_k)
        assert answer is not None
        return answer

    def heatmap(self, views: Views, distances: np.ndarray) -> str:
        """As a data URL. Any number of threads may call it at once."""
        assert self._info.gate is not None
        picture, file = defect_picture(views[0], distances, self._info.gate.threshold), io.BytesIO()
        picture.save(file, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

    def description(self) -> dict[str, Any]:
        """It has nothing of the model's training, whose record names the owner's files."""
        info = self._info
        columns = {
            each["name"]: {key: each[key] for key in ("name", "kind", "categories") if key in each}
            for part in self._predictor.model.parts
            for each in part.info.input_columns
        }
        classes = {"classes": info.classes, "class_names": list(map(readable_name, info.classes))}
        return {
            "model": info.name,
            **({"targets": info.targets} if info.targets else classes | {"multi_label": info.multi_label}),
            "preprocessing": info.preprocessing.to_json(),
            "calibration": info.calibration.summary() if info.calibration else None,
            **({"pool_groups": True} if self.takes_cases else {}),
            **({"input_columns": list(columns.values())} if columns else {}),
            "runtime": self._predictor.place,
            "batch_size": self.batch_size,
        }


def _joined(columns: Sequence[Arrays]) -> Arrays:
    return {key: np.concatenate([each[key] for each in columns]) for key in columns[0]}
