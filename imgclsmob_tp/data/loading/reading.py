"""From a sample's index to its input pixels: the work that the loader's workers do."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

import numpy as np

from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.loading.decoded import DecodedStore, KeptImage, is_far_larger
from imgclsmob_tp.data.order import COPY
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.formats.record import hash_of_bytes
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing

Label = int | np.ndarray  # in the form that the source's targets take

_MAX_REPLACEMENTS = 1000


class Unreadable(NamedTuple):
    sample: int
    message: str


class Reader(Protocol):
    @property
    def store(self) -> DecodedStore: ...

    def read(self, index: int, epoch: int, pixels: np.ndarray, unreadable: list[Unreadable]) -> Label:
        """Fill `pixels`, and give the label. Images that cannot be read are added to `unreadable`."""


@dataclass(frozen=True)
class TrainingReader:
    """An unreadable image is replaced by the next readable one, so that steps stay aligned."""

    source: Source
    augmentation: Augmentation
    seed: int
    to_rgb: RgbConversion = field(default_factory=RgbConversion)
    hashed_epoch: int | None = None  # in this epoch, it notes each sample that it reads, with the hash of its bytes
    hashes: list[tuple[int, int]] = field(default_factory=list)
    store: DecodedStore = field(default_factory=DecodedStore)

    def read(self, index: int, epoch: int, pixels: np.ndarray, unreadable: list[Unreadable]) -> Label:
        """`index` is a draw: see `order.COPY`."""
        tries = min(len(self.source), _MAX_REPLACEMENTS)
        # Each image starts its flips at a place of its own, so that an epoch has all of them.
        visit = epoch + zlib.crc32(b"%d %d" % (self.seed, index))
        for offset in range(tries):
            chosen = (index % COPY + offset) % len(self.source)
            random = Random(self.seed << 96 | epoch << 64 | index)
            try:
                data = self.source.read(chosen)
                if epoch == self.hashed_epoch:
                    self.hashes.append((chosen, hash_of_bytes(data)))
                self.augmentation(KeptImage(data, self.to_rgb, self.store, chosen), pixels, random, visit)
                return self.source.label(chosen)
            except UnreadableImage as error:
                unreadable.append(Unreadable(chosen, f"{self.source.locate(chosen)}: {error}"))
        raise UserError(f"{tries:,} training images in a row cannot be read, such as {unreadable[-1].message}.")

    def samples_read(self, draws: np.ndarray, unreadable: list[Unreadable]) -> np.ndarray:
        """The samples that `read` has given for a batch's draws, in which it has met `unreadable`."""
        samples, replaced = draws % COPY, [each.sample for each in unreadable]
        for _ in set(replaced):
            samples = (samples + np.isin(samples, replaced)) % len(self.source)
        return samples


@dataclass(frozen=True)
class ValidationReader:
    source: Source
    preprocessing: Preprocessing
    store: DecodedStore = field(default_factory=DecodedStore)

    def read(self, index: int, epoch: int, pixels: np.ndarray, unreadable: list[Unreadable]) -> Label:
        try:
            if (prepared := self.store.get(index)) is None:
                image = EncodedImage(self.source.read(index), self.preprocessing.to_rgb)
                prepared = self.preprocessing.resized(*image.decode_threes())
                if pixels.shape[2] == 3 and is_far_larger(image, pixels.shape):
                    self.store.put(index, prepared)
            pixels[:] = prepared
            return self.source.label(index)
        except UnreadableImage as error:
            unreadable.append(Unreadable(index, f"{self.source.locate(index)}: {error}"))
            pixels[:] = 0
            return self.source.targets.no_label


class Filled(NamedTuple):
    labels: list[Label]
    unreadable: list[Unreadable]
    hashes: list[tuple[int, int]]


def fill(reader: Reader, indices: np.ndarray, epoch: int, images: np.ndarray) -> Filled:
    """Read samples into `images`."""
    unreadable: list[Unreadable] = []
    labels = [reader.read(index, epoch, images[row], unreadable) for row, index in enumerate(indices.tolist())]
    noted = reader.hashes if isinstance(reader, TrainingReader) else []
    return Filled(labels, unreadable, [noted.pop() for _ in range(len(noted))])
