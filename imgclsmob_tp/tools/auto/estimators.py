"""`auto` behind scikit-learn's interface. scikit-learn itself is not needed."""

from __future__ import annotations

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.data.labels.texts import escaped
from imgclsmob_tp.evaluation.prediction.loaded_model import LoadedModel, load
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.frames import cells_of, columns_of, is_table
from imgclsmob_tp.runtime.outputs import declare_output, draft_of, guarded
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.tools.auto.auto import auto

_LABEL, _GROUP = "label", "group"
_SET_BY_FIT = ("data_dir", "train_data", "target", "label_column", "multi_label")
_FOR_PREDICTING = ("device", "num_gpus", "num_data_workers", "image_column", "image_root", "model_code")


class _Estimator(ABC):
    _kind: ClassVar[str]

    def __init__(
        self, minutes: float = 10, max_size: float | None = None, max_latency: float | None = None, **settings: Any
    ) -> None:
        self.minutes, self.max_size, self.max_latency, self._settings = minutes, max_size, max_latency, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that it was made with."""
        return {"minutes": self.minutes, "max_size": self.max_size, "max_latency": self.max_latency} | self._settings

    def set_params(self, **params: Any) -> Self:
        """Change some arguments, for the next `fit`."""
        _check_names(params)
        _Estimator.__init__(self, **self.get_params() | params)
        return self

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self.get_params().items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        of_kind = {f"{self._kind}_tags": ClassifierTags() if self._kind == "classifier" else RegressorTags()}
        return Tags(self._kind, TargetTags(required=True, multi_output=True), **of_kind)

    def __getstate__(self) -> dict[str, Any]:
        if hasattr(self, "model_"):
            raise UserError("A fitted model is not pickled. Write it with save(path), and read it with load(path).")
        return vars(self)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`X` is paths, Pillow images, arrays or a table. The images of one of `groups` stay in one part.

        It sets `model_`, which is what `load` gives, and `result_`, which is what `auto` gives.
        """
        _check_names(params := self.get_params())
        columns, settings = self._labelling(_as_array(y))
        if groups is not None:
            columns[_GROUP], settings["group_column"] = cells_of(groups, "groups"), _GROUP
        options = {name: params.pop(name, None) for name in ("format", "output")}
        # Without a folder of the user's, each fold of a cross-validation would leave a model behind.
        scratch = None if params.get("save_dir") else tempfile.TemporaryDirectory(prefix="imgclsmob-tp-")
        settings |= {"save_dir": scratch.name} if scratch else {}
        settings["train_data"] = X, columns
        result = auto(Config(**params | settings), **options)
        model = result["export"]["output"] if "export" in result else result["folder"]
        self.model_: LoadedModel = load(model, **{name: params[name] for name in _FOR_PREDICTING if name in params})
        self.result_, self._scratch = result, scratch
        return self

    @guarded()
    def save(self, path: File) -> Path:
        """Write the run folder, or only the model file if `path` ends in .safetensors. `load` reads either."""
        self._require_fit()
        path, folder = Path(path).expanduser(), RunFolder(self.result_["folder"])
        is_file = path.suffix == ".safetensors"
        if path.resolve() in (folder.path.resolve(), folder.best.resolve()):
            return path
        declare_output("The path", path, is_folder=not is_file)
        if path.is_dir() and any(path.iterdir()) and not RunFolder(path).auto.exists():
            raise UserError(f"{path} holds other files. Give save a new or empty folder.")
        with draft_of(path) as draft:
            shutil.copyfile(folder.best, draft) if is_file else shutil.copytree(folder.path, draft)
        return path

    def _require_fit(self) -> LoadedModel:
        if not hasattr(self, "model_"):
            raise UserError(f"This {type(self).__name__} has not been fitted. Call fit(X, y) first.")
        return self.model_

    @abstractmethod
    def _labelling(self, y: np.ndarray) -> tuple[dict[str, list[Any]], dict[str, Any]]:
        """The labels as columns, and the settings that read them."""


class AutoClassifier(_Estimator):
    """`auto` as a classifier of scikit-learn's. It takes any setting of `auto`, and `format` and `output`.

    `y` has a class for each image, or for several labels a row of 0s and 1s.
    """

    _kind = "classifier"

    def _labelling(self, y: np.ndarray) -> tuple[dict[str, list[Any]], dict[str, Any]]:
        self._is_multi_label = y.ndim == 2
        if self._is_multi_label:
            if not np.isin(y, (0, 1)).all():
                raise UserError("A y with several columns must hold only 0s and 1s, with a column for each label.")
            self.classes_ = np.arange(y.shape[1])
            if len(unused := np.flatnonzero(~y.any(axis=0))):
                raise UserError(f"No image has the label in column {unused[0]} of y. Drop that column.")
            cells = [" ".join(map(str, np.flatnonzero(row))) for row in y]
            return {_LABEL: cells}, {"label_column": _LABEL, "multi_label": True, "label_separator": " "}
        if len(missing := [row for row, cell in enumerate(y.tolist()) if str(cell) in ("None", "nan", "<NA>", "")]):
            raise UserError(f"Row {missing[0]} of y has no class. Leave out the {len(missing):,} such rows.")
        if y.dtype.kind == "f" and (y % 1).any():
            raise UserError("y has fractions, which are no classes. Use AutoRegressor.")
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise UserError("y needs two classes or more. For good parts alone, call imgclsmob_tp.auto(config).")
        return {_LABEL: [escaped(_class_name(each)) for each in y.tolist()]}, {"label_column": _LABEL}

    def predict(self, X: Any) -> np.ndarray:
        """One of `classes_` for each image, or for several labels a row of 0s and 1s."""
        probabilities = self.predict_proba(X)
        return (probabilities > 0.5).astype(int) if self._is_multi_label else self.classes_[probabilities.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        model = self._require_fit()
        columns = {str(name): column for column, name in enumerate(model.classes)}
        return np.asarray(model.predict_proba(X))[:, [columns[_class_name(each)] for each in self.classes_.tolist()]]

    def score(self, X: Any, y: Any) -> float:
        """The share of the images whose answer is right, in all its labels."""
        predicted, given = _alike(self.predict(X), y)
        return float((predicted == given).all(axis=1).mean())


class AutoRegressor(_Estimator):
    """`auto` as a regressor of scikit-learn's. It takes any setting of `auto`, and `format` and `output`.

    `y` has a number for each image, or a row of numbers.
    """

    _kind = "regressor"

    def _labelling(self, y: np.ndarray) -> tuple[dict[str, list[Any]], dict[str, Any]]:
        try:
            numbers = y.astype(np.float64).reshape(len(y), -1)
        except (TypeError, ValueError):
            raise UserError("y must hold numbers. For classes, use AutoClassifier.") from None
        names = [_LABEL] if numbers.shape[1] == 1 else [f"{_LABEL}{at}" for at in range(numbers.shape[1])]
        settings = {"target": [f"{name}:number" for name in names], "decimal": "point"}
        return dict(zip(names, numbers.T.tolist(), strict=True)), settings

    def predict(self, X: Any) -> np.ndarray:
        """A number for each image, or a row of them."""
        return self._require_fit().predict(X)

    def score(self, X: Any, y: Any) -> float:
        """R², and for several numbers its mean."""
        predicted, given = (each.astype(np.float64) for each in _alike(self.predict(X), y))
        return float(np.mean(1 - np.square(predicted - given).mean(axis=0) / given.var(axis=0)))


def _check_names(params: Mapping[str, Any]) -> None:
    known = [name for name, each in SETTINGS.items() if "auto" in each.commands and name not in _SET_BY_FIT]
    if unknown := [name for name in params if name not in (*known, "format", "output")]:
        hint = " fit(X, y) gives the data." if unknown[0] in _SET_BY_FIT else did_you_mean(unknown[0], known)
        raise UserError(f"An estimator has no setting {unknown[0]}.{hint}")


def _as_array(y: Any) -> np.ndarray:
    """A single column is taken as a list."""
    array = np.array(list(columns_of(y)[0].values())).T if is_table(y) else np.array(cells_of(y, "y"))
    return array[:, 0] if array.shape[1:] == (1,) else array


def _alike(predicted: np.ndarray, y: Any) -> tuple[np.ndarray, np.ndarray]:
    if (given := _as_array(y)).shape != predicted.shape:
        raise UserError(f"y has the shape {given.shape}, and the answers {predicted.shape}. Give a row for each image.")
    return predicted.reshape(len(given), -1), given.reshape(len(given), -1)


def _class_name(label: object) -> str:
    return str(int(label)) if isinstance(label, float) else str(label).strip()
