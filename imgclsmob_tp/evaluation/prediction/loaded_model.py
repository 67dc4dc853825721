"""`load`: a model that stays in memory, and answers with arrays as scikit-learn's estimators do."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.source import Column, Details, Strings
from imgclsmob_tp.evaluation.prediction.cases import CaseOutputs
from imgclsmob_tp.evaluation.prediction.given_images import (
    InMemory,
    add_given_columns,
    config_for,
    listed,
    open_files,
    refuse_to_measure,
    with_given_cases,
)
from imgclsmob_tp.evaluation.prediction.predict import refuse_features_of_export
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import FEATURES, LOGITS, UNKNOWN_SCORE, Predict, Predictor
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.frames import is_path
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import Target
from model_zoo.calibration import UNKNOWN_LABEL


def load(model: str | os.PathLike[str] | Config, **settings: Any) -> LoadedModel:
    """The model of a run folder, model file, export, sweep or published name, ready to answer.

    `settings` are fields of `Config`, such as `tta`, `device` or `image_column`.
    """
    return LoadedModel(config_for(model, **settings))


class LoadedModel:
    """What `load` gives. Its methods take the inputs that `predict` takes, and give a row for each image.

    Under a model of cases, each image's row has the answer of its case.
    """

    def __init__(self, config: Config) -> None:
        model = with_pool_groups(resolve_model(config, Purpose.EMBED), config.pool_groups)
        self._model = with_inputs(model, config.inputs, refuse_to_measure)
        self._data = resolve_data(config, self._model)
        self._predictor = _OpenPredictor(self._model, config.hardware)
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<LoadedModel {self._model.label}: {self._model.info.name}, {self._model.targets.in_brief}>"

    @property
    def targets(self) -> list[str]:
        """The columns that it predicts, if it was trained with `target`."""
        return [target.name for target in self._model.targets.named]

    @property
    def input_columns(self) -> list[str]:
        """The columns that it takes beside the image. With any, the inputs are a table that has them."""
        return list(dict.fromkeys(spec.name for spec in self._model.input_specs))

    @property
    def classes(self) -> np.ndarray | list[np.ndarray]:
        """The classes, in the order of `predict_proba`'s columns. Several targets give a list, with an array each."""
        return _one_or_all([_classes_of(target) for target in self._model.targets])

    def predict(self, inputs: Any) -> np.ndarray:
        """Each image's class or number; with several labels, a 0 or 1 for each class. Targets stand side by side.

        A one-class model gives its class or "unknown".
        """
        if (gate := self._model.info.gate) and gate.judges:
            labels = np.array([*_classes_of(self._model.targets.first).tolist(), UNKNOWN_LABEL], object)
            return labels[(self._output(inputs, UNKNOWN_SCORE) > gate.threshold).astype(np.int64)]
        answers = []
        for target, logits in self._logits(inputs):
            labels = target.predicted_labels(logits)
            is_index = target.classes and not target.are_classes_independent
            answers.append(_classes_of(target)[labels.astype(np.int64)] if is_index else labels)
        is_mixed = len({each.dtype.kind for each in answers}) > 1
        return answers[0] if len(answers) == 1 else np.stack(answers, 1, dtype=object if is_mixed else None)

    def predict_proba(self, inputs: Any) -> np.ndarray | list[np.ndarray]:
        """A column for each of `classes`. Several targets give a list, in which a number's array has no columns."""
        if self._model.info.answers_by_gate:
            raise UserError(
                f"{self._model.label} has one class, and no probabilities. imgclsmob_tp.predict has scores."
            )
        if self.targets and not any(target.classes for target in self._model.targets):
            raise UserError(f"{self._model.label} predicts numbers, which have no probabilities. Use predict.")
        return _one_or_all(
            [
                target.probabilities(numpy_ops, logits.astype(np.float64))[:, : len(target.classes)]
                for target, logits in self._logits(inputs)
            ]
        )

    def embed(self, inputs: Any) -> np.ndarray:
        """The features that the head reads. An export and an ensemble have none."""
        refuse_features_of_export(self._model, ["embeddings"])
        return self._output(inputs, FEATURES)

    def _one_blank_row(self) -> Any:
        """Its outputs show the shapes that no images give."""
        image, titles = np.zeros((8, 8), np.uint8), [*self.input_columns, self._data.case_column()]
        return {title: [""] for title in titles if title} | {"image": [image]} if self.input_columns else image

    def _logits(self, inputs: Any) -> list[tuple[Target, np.ndarray]]:
        self._model.require_head("Its method embed gives those features.")
        return self._model.targets.split(self._output(inputs, LOGITS))

    def _output(self, inputs: Any, name: str) -> np.ndarray:
        """A row must not be missing, since the caller matches them to the inputs by position."""
        to_rgb = self._model.info.preprocessing.to_rgb
        if not (given := listed(inputs, self._data)):
            return self._output(self._one_blank_row(), name)[:0]
        are_files = all(map(is_path, given))
        source = (
            open_files(given, inputs, self._data, self._model, name != FEATURES)
            if are_files
            else InMemory(given, self._data, to_rgb)
        )
        if name == FEATURES:  # those do not depend on the columns, which so need not be given
            empty = Column(Strings([""]), np.zeros(len(source), int))
            source.details = Details(columns={spec.key: empty for spec in self._model.input_specs})
        else:
            add_given_columns(source, inputs, self._data)
        is_pooled = name != FEATURES and bool(self._model.record.pooling)
        by_case = CaseOutputs(with_given_cases(source, inputs, self._data), self._model) if is_pooled else None
        rows, is_answered = [], np.zeros(len(source), bool)
        with self._lock, self._predictor.run(source, "predicting", has_workers=are_files) as results:
            for batch, outputs in results:
                rows.append(outputs[name])
                if by_case:
                    by_case.add(batch.indices, outputs)
                is_answered[batch.indices] = np.isfinite(outputs[name]).all(axis=tuple(range(1, outputs[name].ndim)))
        if lacking := np.flatnonzero(~is_answered).tolist():
            raise UserError(
                f"There is no answer for {len(lacking):,} of the {len(source):,} images: "
                f"{first_few(map(source.key, lacking))}. They cannot be read, or the model's output is not finite. "
                "Leave them out, or use imgclsmob_tp.predict, which marks them and goes on."
            )
        if by_case:
            return np.concatenate([outputs[name] for _, outputs in by_case.batches()])[by_case.cases.numbers]
        return np.concatenate(rows)


class _OpenPredictor(Predictor):
    """Its towers outlive a call. An error closes them, and the next call builds them again."""

    def __init__(self, model: Model, hardware: Hardware) -> None:
        super().__init__(model, hardware)
        self._stack = ExitStack()
        self._predict: Predict | None = None
        weakref.finalize(self, self._stack.close)  # at exit, before TensorFlow's modules are torn down

    @contextmanager
    def open(self, batch_size: int | None = None) -> Iterator[Predict]:
        with ExitStack() as on_error:
            on_error.push(self._stack)
            predict, self._predict = self._predict or self._stack.enter_context(super().open()), None
            yield predict
            self._predict = predict
            on_error.pop_all()


def _classes_of(target: Target) -> np.ndarray:
    """A model stores names. Those that spell integers or truth values become such, to compare with a user's labels."""
    names = target.classes
    if names and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names):
        return np.array([int(name) for name in names])
    return np.array([name == "True" for name in names]) if set(names) == {"False", "True"} else np.array(names, object)


def _one_or_all(arrays: list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
    return arrays[0] if len(arrays) == 1 else arrays
