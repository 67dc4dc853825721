"""A data set with a file for each image."""

import os
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.source import Source, Strings, UnreadableImage, digest

_SIZES_IN_FINGERPRINT = 10_000  # asking a network disk for a million sizes would take minutes


class FileSource(Source):
    """Images at paths relative to `root`, each followed by `suffix`."""

    labels: np.ndarray

    def __init__(
        self, name: str, root: Path, paths: Strings, labels: np.ndarray, classes: tuple[str, ...], suffix: str = ""
    ) -> None:
        self.name, self.labels, self.classes = name, labels, classes
        self._root, self._paths, self._suffix = root.absolute(), paths, suffix

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, index: int) -> bytes:
        try:
            return self.path(index).read_bytes()
        except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
            # Other errors, such as a network disk's, are not this image's fault and end the run.
            raise UnreadableImage(error.strerror) from None

    def key(self, index: int) -> str:
        return self._paths[index]

    def locate(self, index: int) -> str:
        return str(self.path(index))

    def fingerprint(self) -> str:
        spread = range(0, len(self), -(-len(self) // _SIZES_IN_FINGERPRINT))
        sizes = np.array([self._size(index) for index in spread], np.int64)
        return digest(self._paths.text, self._paths.ends, self.labels, self.classes, sizes)

    def path(self, index: int) -> Path:
        return self._root / (os.fsdecode(self._paths.raw(index)) + self._suffix)

    def _size(self, index: int) -> int:
        try:
            return self.path(index).stat().st_size
        except OSError:
            return -1
