"""The record that a model keeps of its training: all that a later command needs to read data as the training did."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from imgclsmob_tp.config import SETTINGS, DataSettings
from imgclsmob_tp.config.schema import Settings
from model_zoo.weights.model_file import ModelInfo

HASH_BYTES = 6  # of an image's hash. A new image passes for one of 250,000 once in a billion times

# What an integer label means: the class of that name, or the class at that place in the list.
Numbers = Literal["names", "places"]


def no_hashes() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class SplitRule:
    """--val-fraction, or --folds and --fold."""

    fraction: float | None = None
    folds: int | None = None
    fold: int | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> SplitRule | None:
        if settings.folds:
            return cls(None, settings.folds, settings.fold)
        return cls(settings.val_fraction) if settings.val_fraction else None

    def __str__(self) -> str:
        return f"--folds {self.folds} --fold {self.fold}" if self.folds else f"--val-fraction {self.fraction:g}"


@dataclass(frozen=True, eq=False)
class History:
    """What a model has learnt from. The default is that of weights that have not seen the user's images."""

    inherited: np.ndarray = field(default_factory=no_hashes)  # what its ancestors and teachers learnt from, sorted
    own: np.ndarray = field(default_factory=no_hashes)  # what only it has
    is_complete: bool = True  # if not, it or an ancestor has trained on images that these lack
    train: str = ""  # the fingerprints of its parts
    val: str = ""
    rule: SplitRule | None = None
    held_out: bytes = b""  # a bit for each sample that the rule has split, so that no later rule can move the split
    separates_copies: bool = True  # whether its run kept copies of training images out of validation
    names: str = ""  # where there are no fingerprints: a hash of the names that the rule has split

    @property
    def trained_on(self) -> np.ndarray:
        return np.union1d(self.inherited, self.own)

    @property
    def kept_from_validation(self) -> np.ndarray:
        """The images that its run took out of a validation part that was given."""
        return self.trained_on if self.separates_copies else self.inherited

    def with_teacher(self, teacher: History) -> History:
        """What a teacher has learnt from reaches its student through its answers."""
        inherited, is_complete = (
            np.union1d(self.inherited, teacher.trained_on),
            self.is_complete and teacher.is_complete,
        )
        if self.rule is None and not len(self.trained_on):  # then the teacher's split is the one to compare with
            return replace(teacher, inherited=inherited, own=no_hashes(), is_complete=is_complete)
        return replace(self, inherited=inherited, is_complete=is_complete)

    def to_json(self) -> dict[str, Any]:
        hashes = {"inherited": _encoded_hashes(self.inherited), "own": _encoded_hashes(self.own)}
        return asdict(self) | hashes | {"held_out": base64.b64encode(self.held_out).decode()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> History:
        readers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("inherited", "own"), _decoded_hashes),
            **dict.fromkeys(("is_complete", "separates_copies"), bool),
            **dict.fromkeys(("train", "val", "names"), str),
            "rule": lambda rule: SplitRule(**rule),
            "held_out": partial(base64.b64decode, validate=True),
        }
        return cls(**_read_fields(stored, readers))


@dataclass(frozen=True, eq=False)
class Record:
    """It is the `training` of a model file. Its other entries describe the network, its input and its targets."""

    history: History = field(default_factory=History)
    # The columns that it was trained on, by their settings: image_column, label_column, split_column and group_column.
    columns: Mapping[str, str] = field(default_factory=dict)
    label_separator: str | None = None
    numbers: Numbers | None = None  # where the class list alone does not tell what they mean

    # How its training showed it images. A flip or a crop can decide what a class means, so later commands follow it.
    resize_mode: str | None = None
    aspect: float | None = None  # under the mode `whole`: the images' usual width over their height
    flip: str | None = None
    rotate: float | None = None
    pad_crop: int | None = None

    started_from: str | None = None  # the weights at the root of its line
    image_counts: Mapping[str, Any] = field(default_factory=dict)  # of each part, and `train_classes`
    custom_methods: Mapping[str, str] = field(default_factory=dict)  # those that a subclass overrode, with its name
    epoch: int | None = None  # None for weights that no run of ours has saved
    step: int | None = None
    figures: Mapping[str, float | None] = field(default_factory=dict)  # that epoch's, by their keys in metrics.jsonl

    calibrated_on: np.ndarray = field(default_factory=no_hashes)
    calibration_answers: Mapping[str, Any] = field(default_factory=dict)  # how often it gave each answer on those

    def to_json(self) -> dict[str, Any]:
        """The figures stand beside the fields, as in metrics.jsonl."""
        values = vars(self) | {"history": self.history.to_json(), "calibrated_on": _encoded_hashes(self.calibrated_on)}
        used = {name: value for name, value in values.items() if value not in (None, "", {}) and name != "figures"}
        return {**self.figures, **used, "columns": dict(self.columns)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Record:
        """Raises KeyError, TypeError, ValueError or AttributeError if it is damaged."""
        readers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("label_separator", "numbers", "resize_mode", "flip", "started_from"), str),
            **dict.fromkeys(("aspect", "rotate"), float),
            **dict.fromkeys(("pad_crop", "epoch", "step"), int),
            **dict.fromkeys(("image_counts", "calibration_answers"), dict),
            **dict.fromkeys(("columns", "custom_methods"), lambda texts: {name: str(texts[name]) for name in texts}),
            "history": History.from_json,
            "calibrated_on": _decoded_hashes,
        }
        others = {name: value for name, value in stored.items() if name not in readers}
        figures = {name: value for name, value in others.items() if isinstance(value, int | float | None)}
        return cls(**_read_fields(stored, readers), figures=figures)

    def stored_in(self, info: ModelInfo) -> ModelInfo:
        """The description that a model file or an export is written with."""
        return replace(info, training=self.to_json())


@dataclass(frozen=True)
class RecordedRequest:
    """What a run or a sweep was begun with. While it goes on, that beats a later release's recipes and defaults."""

    values: Mapping[str, Any]  # of the settings that shape its result, as the flags, the recipe and the defaults gave
    asked: Sequence[str]  # those that flags or a file of the user's gave
    recipe: str | None  # empty without one, and None if that is not known

    @classmethod
    def of(cls, settings: Settings) -> RecordedRequest:
        # A record must not name code to run, and weights are told apart by more than their name.
        names = [name for name, each in SETTINGS.items() if each.shapes_result and name not in ("augment", "model")]
        return cls({name: getattr(settings, name) for name in names}, [*settings.asked()], settings.recipe)

    def kept_for(self, settings: Settings) -> dict[str, Any]:
        """Its values for the settings that neither it nor `settings` has asked for, where those now differ."""
        if self.recipe not in (None, settings.recipe):
            return {}
        unasked = RecordedRequest.of(settings).values.keys() & self.values.keys() - {*self.asked, *settings.asked()}
        return {name: self.values[name] for name in sorted(unasked) if self.values[name] != getattr(settings, name)}


def _read_fields(stored: Mapping[str, Any], readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    return {name: read(stored[name]) for name, read in readers.items() if stored.get(name) is not None}


def _encoded_hashes(hashes: np.ndarray) -> str:
    return base64.b64encode(hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :HASH_BYTES].tobytes()).decode()


def _decoded_hashes(text: str) -> np.ndarray:
    rows = np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(-1, HASH_BYTES)
    return np.pad(rows, ((0, 0), (0, 8 - HASH_BYTES))).view("<u8").ravel().astype(np.uint64)
