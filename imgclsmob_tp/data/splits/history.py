"""Which images a model has trained on. They are known by their bytes, so moving or renaming one hides nothing."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from imgclsmob_tp.data.limits import MAX_REMEMBERED_IMAGES
from imgclsmob_tp.data.source import Source, UnreadableImage, digest
from imgclsmob_tp.data.splits.split_rule import SplitRule
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, progress_bar

_HASH_BYTES = 6  # a new image passes for one of 250,000 once in a billion times
_THREADS, _CHUNK = 8, 64
_IMAGES_WORTH_A_WORD = 10_000
_hashed: WeakKeyDictionary[Source, np.ndarray] = WeakKeyDictionary()


def no_hashes() -> np.ndarray:
    return np.zeros(0, np.uint64)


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

    inherited: np.ndarray = field(default_factory=no_hashes)  # what its ancestors trained on, as sorted hashes
    own: np.ndarray = field(default_factory=no_hashes)  # what only it has
    is_complete: bool = True  # if not, it or an ancestor has trained on images that these lack
    train: str = ""  # the fingerprints of its parts
    val: str = ""
    rule: SplitRule | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # its settings split_column and group_column
    held_out: HeldOut | None = None

    @property
    def trained_on(self) -> np.ndarray:
        return np.union1d(self.inherited, self.own)

    @classmethod
    def read(cls, training: Mapping[str, Any], owner: str) -> History:
        """From a model's `info.training`."""
        try:
            held_out = HeldOut(**training["held_out"]) if training.get("held_out") else None
            if not (entry := training.get("history")):
                rule = SplitRule(float(held_out.fraction)) if held_out else None
                return cls(is_complete="epoch" not in training and not held_out, rule=rule, held_out=held_out)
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
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The description in {owner} is damaged ({error!r}). Copy it again, or use another."
            ) from None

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
        }
        return {"history": history} | ({"held_out": asdict(self.held_out)} if self.held_out else {})


def new_hashes(train: Source | None, inherited: np.ndarray) -> np.ndarray | None:
    """What training on a source adds to a history; None if that is too much, or would fetch remote shards early."""
    if train is None or not train.is_indexed or len(train) > MAX_REMEMBERED_IMAGES:
        return None
    new = np.setdiff1d(content_hashes(train), np.append(inherited, np.uint64(0)))
    return new if len(new) + len(inherited) <= MAX_REMEMBERED_IMAGES else None


def is_among(source: Source, hashes: np.ndarray) -> np.ndarray:
    """For each sample, whether its image is one of those. It reads every image, unless there are no hashes."""
    return np.isin(content_hashes(source), hashes) if len(hashes) else np.zeros(len(source), bool)


def content_hashes(source: Source) -> np.ndarray:
    """A hash of each sample's bytes; 0 for one that cannot be read."""

    def hash_of(index: int) -> int:
        try:
            return int.from_bytes(hashlib.sha256(source.read(index)).digest()[:_HASH_BYTES])
        except UnreadableImage:
            return 0

    if source not in _hashed:
        if len(source) >= _IMAGES_WORTH_A_WORD:
            log.info("Reading %s once, to tell the images that are trained on from the others.", source.name)
        hashes = np.zeros(len(source), np.uint64)
        chunks = [range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK)]
        with ThreadPoolExecutor(_THREADS) as threads, progress_bar(len(source), "hashing", "image") as bar:
            for chunk, own in zip(chunks, threads.map(lambda chunk: [*map(hash_of, chunk)], chunks), strict=True):
                hashes[chunk.start : chunk.stop] = own
                bar.update(len(chunk))
        _hashed[source] = hashes
    return _hashed[source]


def encoded_hashes(hashes: np.ndarray) -> str:
    return base64.b64encode(hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_HASH_BYTES].tobytes()).decode()


def decoded_hashes(text: str) -> np.ndarray:
    rows = np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(-1, _HASH_BYTES)
    return np.pad(rows, ((0, 0), (0, 8 - _HASH_BYTES))).view("<u8").ravel().astype(np.uint64)
