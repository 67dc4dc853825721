"""The record that a model keeps of its training: all that a later command needs to read data as the training did."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from imgclsmob_tp.config import SETTINGS, DataSettings
from imgclsmob_tp.config.schema import Settings
from model_zoo.weights.model_file import ModelInfo

HASH_BYTES = 6  # of an image's hash. A new image passes for one of 250,000 once in a billion times
LOOK_BYTES = 36  # of its perceptual hash

# What an integer label means: the class of that name, or the class at that place in the list.
Numbers = Literal["names", "places"]


def hash_of_bytes(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:HASH_BYTES])


def no_hashes() -> np.ndarray:
    return np.zeros(0, np.uint64)


def no_looks() -> np.ndarray:
    return np.zeros((0, LOOK_BYTES), np.uint8)


@dataclass(frozen=True, eq=False)
class Learnt:
    """Images that a model has learnt from, as hashes. Each array is sorted, and they do not correspond by row."""

    images: np.ndarray = field(default_factory=no_hashes)  # of their bytes
    looks: np.ndarray = field(default_factory=no_looks)  # of those that no other picture could pass for
    groups: np.ndarray = field(default_factory=no_hashes)  # of their groups' names

    @classmethod
    def of(cls, images: np.ndarray, looks: np.ndarray | None = None, groups: np.ndarray | None = None) -> Learnt:
        """Zeros stand for an image that has no hash or no look."""
        nothing = cls(np.zeros(1, np.uint64), np.zeros((1, LOOK_BYTES), np.uint8))
        return cls(images, no_looks() if looks is None else looks, no_hashes() if groups is None else groups) - nothing

    def __len__(self) -> int:
        return len(self.images)

    def __or__(self, other: Learnt) -> Learnt:
        return self._combined(np.union1d, other)

    def __sub__(self, other: Learnt) -> Learnt:
        return self._combined(np.setdiff1d, other)

    def _combined(self, combine: Callable[[np.ndarray, np.ndarray], np.ndarray], other: Learnt) -> Learnt:
        ours, theirs = (np.ascontiguousarray(each.looks).view(f"S{LOOK_BYTES}") for each in (self, other))
        looks = np.sort(combine(ours, theirs)).astype(ours.dtype).view(np.uint8).reshape(-1, LOOK_BYTES)
        return Learnt(np.sort(combine(self.images, other.images)), looks, np.sort(combine(self.groups, other.groups)))

    @property
    def size_in_bytes(self) -> int:
        return HASH_BYTES * (len(self.images) + len(self.groups)) + self.looks.size

    def to_json(self, name: str) -> dict[str, str]:
        more = {f"{name}_looks": _encoded(self.looks.tobytes()), f"{name}_groups": _encoded_hashes(self.groups)}
        return {name: _encoded_hashes(self.images)} | {key: text for key, text in more.items() if text}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], name: str) -> Learnt:
        images, looks, groups = (stored.get(name + suffix) or "" for suffix in ("", "_looks", "_groups"))
        rows = np.frombuffer(_decoded(looks), np.uint8).reshape(-1, LOOK_BYTES)
        return cls(_decoded_hashes(images), rows, _decoded_hashes(groups))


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


@dataclass(frozen=True)
class Pooling:
    """How one target's logits for the images of a case become the case's. See `targets/pooling.py`."""

    rule: str  # mean or max
    baseline: str = ""  # under max, the class whose logit is first taken from all of an image's

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Pooling:
        if stored["rule"] not in ("mean", "max"):
            raise ValueError(f"it pools a case's images by {stored['rule']!r}")
        return cls(stored["rule"], str(stored.get("baseline", "")))


@dataclass(frozen=True, eq=False)
class History:
    """What a model has learnt from. The default is that of weights that have not seen the user's images."""

    inherited: Learnt = field(default_factory=Learnt)  # what its ancestors and teachers learnt from
    own: Learnt = field(default_factory=Learnt)  # what only it has
    is_complete: bool = True  # if not, it or an ancestor has trained on images that these lack
    train: str = ""  # the fingerprints of its parts
    val: str = ""
    rule: SplitRule | None = None
    held_out: bytes = b""  # a bit for each sample that the rule has split, so that no later rule can move the split
    separates_copies: bool = True  # whether its run kept copies of training images out of validation
    separates_look_alikes: bool = True  # and whether look-alikes too, and the groups that no flag had named
    # Where its run hashes the training images as it reads them: a bit for each that it has yet to read, or none left.
    unread: bytes | None = None
    names: str = ""  # where there are no fingerprints: a hash of the names that the rule has split

    @cached_property
    def trained_on(self) -> Learnt:
        return self.inherited | self.own

    @property
    def kept_from_validation(self) -> Learnt:
        """What its run took out of a given validation part before it began."""
        if self.unread is not None:
            return self.inherited | Learnt(groups=self.own.groups)
        return self.trained_on if self.separates_copies else self.inherited

    def with_teacher(self, teacher: History) -> History:
        """What a teacher has learnt from reaches its student through its answers."""
        inherited, is_complete = self.inherited | teacher.trained_on, self.is_complete and teacher.is_complete
        if self.rule is None and not len(self.trained_on):  # then the teacher's split is the one to compare with
            return replace(teacher, inherited=inherited, own=Learnt(), is_complete=is_complete)
        return replace(self, inherited=inherited, is_complete=is_complete)

    def to_json(self) -> dict[str, Any]:
        plain = ("is_complete", "train", "val", "separates_copies", "separates_look_alikes", "names")
        return {
            **self.inherited.to_json("inherited"),
            **self.own.to_json("own"),
            **{name: getattr(self, name) for name in plain},
            "rule": self.rule and asdict(self.rule),
            "held_out": _encoded(self.held_out),
            **({} if self.unread is None else {"unread": _encoded(self.unread)}),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> History:
        readers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("is_complete", "separates_copies"), bool),
            **dict.fromkeys(("train", "val", "names"), str),
            **dict.fromkeys(("held_out", "unread"), _decoded),
            "rule": lambda rule: SplitRule(**rule),
        }
        return cls(
            Learnt.from_json(stored, "inherited"),
            Learnt.from_json(stored, "own"),
            separates_look_alikes=bool(stored.get("separates_look_alikes")),
            **_read_fields(stored, readers),
        )


@dataclass(frozen=True, eq=False)
class ColumnsAlone:
    """A linear head on a model's input columns without the image. It is what the image has to improve on."""

    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, encoded: np.ndarray) -> np.ndarray:
        return encoded @ self.kernel + self.bias

    def to_json(self) -> dict[str, str]:
        return {name: _encoded(values.astype("<f4").tobytes()) for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, str]) -> ColumnsAlone:
        kernel, bias = (np.frombuffer(_decoded(stored[name]), "<f4") for name in ("kernel", "bias"))
        return cls(kernel.reshape(-1, len(bias)), bias)


@dataclass(frozen=True, eq=False)
class Record:
    """It is the `training` of a model file. Its other entries describe the network, its input and its targets."""

    history: History = field(default_factory=History)
    # How its tables were read, by the settings: image_column, label_column, split_column, group_column, decimal and
    # missing. The group column may be one that was found.
    columns: Mapping[str, str] = field(default_factory=dict)
    label_separator: str | None = None
    numbers: Numbers | None = None  # where the class list alone does not tell what they mean
    columns_alone: ColumnsAlone | None = None  # of a model with input columns, fitted to the same training rows

    # How its training showed it images. A flip or a crop can decide what a class means, so later commands follow it.
    resize_mode: str | None = None
    aspect: float | None = None  # under the mode `whole`: the images' usual width over their height
    flip: str | None = None
    rotate: float | None = None
    pad_crop: int | None = None

    # Under --pool-groups, its answers and its calibration are for cases. There is an entry for each target's name.
    pooling: Mapping[str, Pooling] = field(default_factory=dict)
    largest_case: int | None = None  # the most images that a case of its data had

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
        values["columns_alone"] = self.columns_alone and self.columns_alone.to_json()
        values["pooling"] = {name: asdict(each) for name, each in self.pooling.items()}
        used = {name: value for name, value in values.items() if value not in (None, "", {}) and name != "figures"}
        return {**self.figures, **used, "columns": dict(self.columns)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Record:
        """Raises KeyError, TypeError, ValueError or AttributeError if it is damaged."""
        readers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("label_separator", "numbers", "resize_mode", "flip", "started_from"), str),
            **dict.fromkeys(("aspect", "rotate"), float),
            **dict.fromkeys(("pad_crop", "largest_case", "epoch", "step"), int),
            **dict.fromkeys(("image_counts", "calibration_answers"), dict),
            **dict.fromkeys(("columns", "custom_methods"), lambda texts: {name: str(texts[name]) for name in texts}),
            "history": History.from_json,
            "pooling": lambda stored: {name: Pooling.from_json(each) for name, each in stored.items()},
            "columns_alone": ColumnsAlone.from_json,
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


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decoded(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _encoded_hashes(hashes: np.ndarray) -> str:
    return _encoded(hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :HASH_BYTES].tobytes())


def _decoded_hashes(text: str) -> np.ndarray:
    rows = np.frombuffer(_decoded(text), np.uint8).reshape(-1, HASH_BYTES)
    return np.pad(rows, ((0, 0), (0, 8 - HASH_BYTES))).view("<u8").ravel().astype(np.uint64)
