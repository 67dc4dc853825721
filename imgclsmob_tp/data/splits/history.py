"""The record of the images that a model has learnt from, which splits and scores ask."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from imgclsmob_tp.data.limits import MAX_REMEMBERED_IMAGES
from imgclsmob_tp.data.source import Source, digest
from imgclsmob_tp.data.splits.hashes import content_hashes, decoded_hashes, encoded_hashes, is_worth_reading, no_hashes
from imgclsmob_tp.data.splits.split_rule import RULE_VERSION, SplitRule
from imgclsmob_tp.runtime.errors import UserError


@dataclass(frozen=True)
class HeldOut:
    """A plain --val-fraction, in the form that every release reads."""

    fraction: float
    names: str  # a hash of the names that were split

    @classmethod
    def of(cls, source: Source, fraction: float) -> HeldOut:
        return cls(fraction, digest(sorted(map(source.key, range(len(source))))))


@dataclass(frozen=True, eq=False)
class History:
    """What a model file says of its data. The default is that of weights that have not seen the user's images."""

    inherited: np.ndarray = field(default_factory=no_hashes)  # what its ancestors and teachers learnt from, sorted
    own: np.ndarray = field(default_factory=no_hashes)  # what only it has
    is_complete: bool = True  # if not, it or an ancestor has trained on images that these lack
    train: str = ""  # the fingerprints of its parts
    val: str = ""
    rule: SplitRule | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # its settings split_column and group_column
    held_out: HeldOut | None = None
    version: int = RULE_VERSION  # of the rules by which its run chose its validation images

    @property
    def trained_on(self) -> np.ndarray:
        return np.union1d(self.inherited, self.own)

    @property
    def kept_from_validation(self) -> np.ndarray:
        """The images that its run took out of a validation part that was given."""
        return self.inherited if self.version == 1 else self.trained_on

    @classmethod
    def read(cls, training: Mapping[str, Any], owner: str) -> History:
        """From a model's `info.training`."""
        try:
            held_out = HeldOut(**training["held_out"]) if training.get("held_out") else None
            if not (entry := training.get("history")):
                rule = SplitRule(float(held_out.fraction)) if held_out else None
                is_trained = "epoch" in training or bool(held_out)
                return cls(
                    is_complete=not is_trained, rule=rule, held_out=held_out, version=1 if is_trained else RULE_VERSION
                )
            return cls(
                decoded_hashes(entry["inherited"]),
                decoded_hashes(entry["own"]),
                bool(entry["is_complete"]),
                entry["train"],
                entry["val"],
                SplitRule(**entry["rule"]) if entry["rule"] else None,
                {
                    name: str(entry["columns"][name])
                    for name in ("split_column", "group_column")
                    if name in entry["columns"]
                },
                held_out,
                int(entry.get("version", 1)),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The description in {owner} is damaged ({error!r}). Copy it again, or use another."
            ) from None

    def with_images(self, source: Source | None) -> History:
        """After training on a source too. One that is too large, or not known, leaves the record incomplete."""
        if source is not None and is_worth_reading(source):
            own = np.setdiff1d(np.append(self.own, content_hashes(source)), np.append(self.inherited, np.uint64(0)))
            if len(own) + len(self.inherited) <= MAX_REMEMBERED_IMAGES:
                return replace(self, own=own)
        return replace(self, is_complete=False)

    def with_teacher(self, teacher: History) -> History:
        """What a teacher has learnt from reaches its student through its answers."""
        inherited, is_complete = (
            np.union1d(self.inherited, teacher.trained_on),
            self.is_complete and teacher.is_complete,
        )
        if self.rule is None and not len(self.trained_on):  # then the teacher's split is the one to compare with
            return replace(teacher, inherited=inherited, own=no_hashes(), is_complete=is_complete)
        return replace(self, inherited=inherited, is_complete=is_complete)

    def entries(self) -> dict[str, Any]:
        """For a model's `info.training`."""
        history = {
            "inherited": encoded_hashes(self.inherited),
            "own": encoded_hashes(self.own),
            "is_complete": self.is_complete,
            "train": self.train,
            "val": self.val,
            "rule": asdict(self.rule) if self.rule else None,
            "columns": dict(self.columns),
            "version": self.version,
        }
        return {"history": history} | ({"held_out": asdict(self.held_out)} if self.held_out else {})
