"""What a model learns from its input columns before it sees an image: their encoding, and a head on them alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.formats.record import ColumnsAlone
from imgclsmob_tp.models.input_columns import BEND, TREND, CategoryColumn, EncodedColumns, InputColumns
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.training.case_features import ways_to_pool
from imgclsmob_tp.training.column_checks import check_input_columns
from imgclsmob_tp.training.regression import LabelledFeatures, Regression, Standardiser, choose_penalty

_MOST_ROWS, _MOST_SCALE_ROWS = 50_000, 20_000
_FACTORS = (0.3, 0.1)


def with_input_columns(model: Model, data: Dataset | None, train: Source | None, continued: Model | None) -> Model:
    """`model` has its targets, and still the columns of its first weights. It gets those of the data."""
    specs = data.input_specs if data and train else ()
    if continued:
        if specs != model.input_columns.specs:
            raise UserError("The run in this folder has other --input-column flags. Use another --save-dir.")
        return model.with_record(columns_alone=continued.record.columns_alone)
    if not (data and train and specs):
        return model.with_info(input_columns=()).with_record(columns_alone=None)
    if len(model.targets.first.classes) < model.targets.first.least_classes:
        raise UserError(
            f"{train.name} has one class, so the model only compares images with those, and has no head to read "
            "--input-column. Leave that out."
        )
    sample = fixed_sample(model.relabelled(train, "the training data"), _MOST_ROWS)
    check_input_columns(sample, model.targets, specs, data.settings)
    columns = InputColumns.fitted_to(train, specs)
    words = (
        f"{each.name} ({f'{each.width:,} categories' if isinstance(each, CategoryColumn) else 'a number'})"
        for each in columns
    )
    log.info("Beside the image, the head reads %s.", printable(", ".join(words)))
    model = replace(model, info=columns.recorded_in(model.info))
    return model.with_record(columns_alone=_fit_alone(model, sample))


class ColumnScale(Standardiser):
    """The columns are not standardised, so that the penalty holds a rare category nearer to the average than a common.

    A larger `scale` lets a feature's weight go further under the same penalty.
    """

    def __init__(self, sample: np.ndarray, scale: np.ndarray) -> None:
        self.mean, self.scale = sample.mean(axis=0), scale
        scaled = self(sample)
        variances, self.axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.variances = np.maximum(variances, 0)


def choose_scale(
    columns: InputColumns, data: LabelledFeatures, rows: np.ndarray, folds: Folds
) -> tuple[ColumnScale, float]:
    """For a regression on the encoded columns alone, with its penalty.

    Cross-validation says how far the numbers' trends and their bends are trusted, beside the categories.
    """
    sample, roles = data.vectors[rows[:: 1 + len(rows) // _MOST_SCALE_ROWS]], np.array(columns.roles)

    def tried(scale: np.ndarray) -> tuple[float, ColumnScale, float]:
        penalty, losses = choose_penalty(data, rows, folds, candidate := ColumnScale(sample, scale))
        return losses.get(penalty, 0), candidate, penalty

    best = tried(np.ones(len(roles), np.float32))
    for role in (TREND, BEND) if TREND in roles else ():
        for factor in _FACTORS:
            other = tried(np.where(roles == role, np.float32(factor), best[1].scale))
            if other[0] >= best[0]:
                break
            best = other
    return best[1:]


def _fit_alone(model: Model, train: Source) -> ColumnsAlone:
    rows, folds, heads = np.arange(len(train)), Folds.of(train), []
    encoded = EncodedColumns(model.input_columns, train)[rows]
    cases = Cases(train) if model.record.pooling else None
    for of_images in LabelledFeatures.for_each_target(encoded, cases.images() if cases else train, model.targets):
        _, data = ways_to_pool(of_images, cases)[0]
        scale, penalty = choose_scale(model.input_columns, data, data.labelled(rows), folds)
        heads.append(Regression(data, data.labelled(rows), scale).fit(penalty))
    return ColumnsAlone(np.hstack([head.kernel for head in heads]), np.hstack([head.bias for head in heads]))
