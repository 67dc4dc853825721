"""A data set with a file for each image."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.limits import MAX_MEMBER_BYTES
from imgclsmob_tp.data.source import Labels, Source, Strings, UnreadableImage
from imgclsmob_tp.runtime.cache import file_version
from imgclsmob_tp.runtime.errors import size_in_words
from imgclsmob_tp.runtime.text import digest

_SIZES_IN_FINGERPRINT = 10_000  # asking a network disk for a million sizes would take minutes
# Other errors, such as a network disk's, are not one image's fault and end the run.
_FAULTS_OF_A_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class FileSource(Source):
    """Images at `paths` relative to `root`. `keys` are their names, if a table spells those otherwise."""

    def __init__(
        self,
        name: str,
        root: Path,
        paths: Strings,
        labels: Labels,
        keys: Strings | None = None,
    ) -> None:
        self.name, self.labels = name, labels
        self._root, self._paths, self._keys = root.absolute(), paths, paths if keys is None else keys

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, index: int) -> bytes:
        path = self.path(index)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # opening a FIFO would wait for ever
                raise UnreadableImage("it is not an ordinary file")
            if status.st_size > 4 * MAX_MEMBER_BYTES:
                raise UnreadableImage(f"it has more than {size_in_words(4 * MAX_MEMBER_BYTES)}")
            return path.read_bytes()
        except OSError as error:
            if error.errno not in _FAULTS_OF_A_FILE:
                raise
            raise UnreadableImage(error.strerror) from None

    def key(self, index: int) -> str:
        return self._keys[index]

    def locate(self, index: int) -> str:
        return str(self.path(index))

    def origins(self) -> Iterator[str]:
        folders: dict[str, str] = {}
        for path in self._paths:
            folder, mark, name = path.rpartition("/")
            if (folder := folder + mark) not in folders:
                folders[folder] = os.path.realpath(self._root / folder)
            yield f"{folders[folder]}/{name}"

    def stamps(self, indices: np.ndarray) -> tuple[str, Iterator[str]]:
        root = os.path.realpath(self._root)
        return root, (_stamp(root, os.fsdecode(self._paths.raw(index))) for index in indices.tolist())

    def fingerprint(self) -> str:
        spread = range(0, len(self), -(-len(self) // _SIZES_IN_FINGERPRINT))
        sizes = np.array([self._size(index) for index in spread], np.int64)
        return digest(self._keys.text, self._keys.ends, self.labels.sets.labels, self.classes, sizes)

    def path(self, index: int) -> Path:
        return self._root / os.fsdecode(self._paths.raw(index))

    def _size(self, index: int) -> int:
        try:
            return self.path(index).stat().st_size
        except OSError:
            return -1


def _stamp(root: str, name: str) -> str:
    """A Path for each of a million files would take longer than asking the disk."""
    path = name if name.startswith("/") else f"{root}/{name}"
    try:
        return f"{path} {file_version(os.stat(path))}"  # noqa: PTH116
    except OSError:
        return path
