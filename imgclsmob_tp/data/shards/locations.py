"""Where a shard is: on a disk, at a URL, or the output of a command."""

from __future__ import annotations

import io
import secrets
import shutil
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from imgclsmob_tp.data.shards.transfer import copy_output, copy_url, is_disk_full, is_refusal, retrying, url_version
from imgclsmob_tp.runtime.cache import file_version
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log

T = TypeVar("T")

PIPE = "pipe:"
_THIS_START = secrets.token_hex(8)


class Absent(UserError):
    """There is no such file, or it may not be read."""


@dataclass(frozen=True)
class LocalFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def beside(self, name: str) -> LocalFile:
        return LocalFile(self.path.parent / name)

    def version(self) -> str:
        """Changes when the content does."""
        try:
            status = self.path.stat()
        except OSError as error:
            raise Absent(f"Cannot read {self.path}: {error.strerror}. Check the path or pattern.") from None
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{self.path} is a folder, a pipe or a device. Give a shard's file, or pipe:COMMAND.")
        return file_version(status)

    def copy_to(self, file: BinaryIO) -> None:
        self.version()
        with self.path.open("rb") as source:
            shutil.copyfileobj(source, file)


@dataclass(frozen=True)
class RemoteFile:
    """http(s), a URL that fsspec serves, or `pipe:COMMAND`. Only a spec that the user gave may make the last."""

    address: str
    start: str = field(default=_THIS_START, compare=False)  # workers inherit it

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return self.address if self._is_pipe else self.address.partition("?")[0].rpartition("/")[2]

    def beside(self, name: str) -> RemoteFile | None:
        if self._is_pipe:
            return None
        path, mark, query = self.address.partition("?")
        return RemoteFile(f"{path.rpartition('/')[0]}/{quote(name) if self._is_http else name}{mark}{query}")

    def version(self) -> str:
        """Changes when the content does. Where nothing tells, a copy is trusted until the command ends."""
        return ("" if self._is_pipe else self._retrying(self._ask_version)) or self.start

    def matches(self) -> list[RemoteFile]:
        """The files of an fsspec URL with a glob in it."""
        system, pattern = file_system(self.address)
        return [
            RemoteFile(system.unstrip_protocol(each)) for each in sorted(self._retrying(lambda: system.glob(pattern)))
        ]

    def files_below(self) -> list[str]:
        """The paths, from it, of the files below an fsspec folder. A web server has no listing."""
        if self._is_http:
            return []
        system, folder = self._retrying(lambda: file_system(self.address))
        prefix = f"{folder.rstrip('/')}/"
        found = self._retrying(lambda: system.find(folder))
        return sorted(path.removeprefix(prefix) for path in found if path.startswith(prefix))

    def copy_to(self, file: BinaryIO) -> None:
        def attempt() -> None:
            file.seek(0)
            file.truncate()
            self._copy(file)
            file.flush()

        self._retrying(attempt)

    @property
    def _is_pipe(self) -> bool:
        return self.address.startswith(PIPE)

    @property
    def _is_http(self) -> bool:
        return self.address.startswith(("http://", "https://"))

    def _ask_version(self) -> str:
        if self._is_http:
            return url_version(self.address)
        system, path = file_system(self.address)
        return str(system.ukey(path))

    def _copy(self, file: BinaryIO) -> None:
        if self._is_pipe:
            copy_output(self.address.removeprefix(PIPE), file)
        elif self._is_http:
            copy_url(self.address, file)
        else:
            system, path = file_system(self.address)
            is_small, is_hub = isinstance(file, io.BytesIO), self.address.startswith("hf://")
            if is_small or is_hub:
                # A block size of 0 is the hub's way to ask for one request, in place of one for each 5 MB.
                with system.open(path, "rb", block_size=None if is_small else 0) as source:
                    shutil.copyfileobj(source, file, 2**20)
            else:
                system.get_file(path, file.name)

    def _retrying(self, attempt: Callable[[], T]) -> T:
        try:
            return retrying(attempt, lambda error: log.warning("Fetching %s failed (%s). Trying again.", self, error))
        except Exception as error:
            if isinstance(error, UserError) or is_disk_full(error):
                raise
            if is_refusal(error):
                raise Absent(f"Cannot fetch {self} ({error}). Check the address and your access.") from None
            raise RunError(f"Could not fetch {self} in several tries ({error}). Check the connection.") from None


Location = LocalFile | RemoteFile


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path in it."""
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        scheme = url.partition("://")[0]
        raise UserError(f'Cannot open {url} ({error}). Try: pip install "fsspec[{scheme}]"') from None
    return system, path
