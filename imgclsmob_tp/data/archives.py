"""Zip, tar and gzip files, unpacked once into the cache."""

import gzip
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.limits import (
    MAX_FOLDER_DEPTH,
    MAX_LINE_BYTES,
    MAX_MEMBER_BYTES,
    MAX_MEMBERS,
    MAX_PACKING_RATIO,
    MIN_MEMBERS,
    MIN_PACKED_MEMBER_BYTES,
)
from imgclsmob_tp.runtime.cache import DISK_FULL, file_version, make_whole, source_of, trim
from imgclsmob_tp.runtime.cache_folder import cache_dir
from imgclsmob_tp.runtime.errors import UserError, size_in_words
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import check_regular_file, digest

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)
_UTF8_NAME = 0x800  # a zip member's flag
_ENCRYPTED = 0x1


def unpacked(archive: Path, cache_bytes: int) -> Path:
    """A folder with the content of a zip or tar file."""
    unpack = _unpack_zip if is_zip(archive) else _unpack_tar
    folder = _cached(archive, lambda folder: unpack(archive, _Writer(archive, folder, cache_bytes)))
    trim(cache_dir() / "archives", cache_bytes)
    return folder


def archive_of(path: Path) -> tuple[Path, Path] | None:
    """If a path lies in an unpacked archive: that archive, and the folder that it was unpacked to, both absolute."""
    for root, inner in ((cache_dir(), path.absolute()), (cache_dir().resolve(), path.resolve())):
        names = inner.relative_to(root).parts[:4] if inner.is_relative_to(root) else ()
        if len(names) == 4 and names[0] == "archives" and (source := source_of(root / "archives" / names[1])):
            return Path(source), root.joinpath(*names)
    return None


def is_unpacked(archive: Path) -> bool:
    return _folder_for(archive).is_dir()


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\3\4", b"PK\5\6")


def decompressed(path: Path) -> Path:
    """A plain copy of a gzipped file."""
    name = path.name.removesuffix(".gz") or "table"

    def unpack(folder: Path) -> None:
        with gzip.open(path) as source, (folder / name).open("wb") as copy:
            while block := source.read(2**20):
                check_unpacked_size(path, name, copy.tell() + len(block))
                copy.write(block)

    return _cached(path, unpack) / name


def check_unpacked_size(archive: Path, name: str, size: int) -> None:
    """No image is above the limit, and a table or a shard that is does not pack to next to nothing."""
    if size > MAX_MEMBER_BYTES and (is_image_name(name) or size > MAX_PACKING_RATIO * archive.stat().st_size):
        raise UserError(
            f"{archive}: {name} unpacks to more than the limit of {size_in_words(MAX_MEMBER_BYTES)}. Remove it."
        )


def check_content(archive: Path, members: int, size: int, archive_bytes: int) -> None:
    """Refuse an archive or shard as soon as its members so far are too many, or too large together."""
    if members > (most := min(MAX_MEMBERS, max(MIN_MEMBERS, archive_bytes // MIN_PACKED_MEMBER_BYTES))):
        raise UserError(f"{archive} has more members or rows than the limit of {most:,} for its size. Check the file.")
    if size > MAX_MEMBER_BYTES:
        check_unpacked_size(archive, "its content", size)


@contextmanager
def tar_members(path: Path, compressed: bool = True) -> Iterator[tuple[tarfile.TarFile, Iterator[tarfile.TarInfo]]]:
    """A tar and its members. Going through them all checks that the archive is whole."""

    def members() -> Iterator[tarfile.TarInfo]:
        count, size, archive_bytes = 0, 0, path.stat().st_size
        while member := tar.next():
            count, size = count + 1, size + member.size
            check_unpacked_size(path, member.name, member.size)
            check_content(path, count, max(size, tar.offset), archive_bytes)
            tar.members.clear()  # type: ignore[attr-defined]  # it would keep every header
            yield member
        # tarfile ends quietly at a cut or damaged header; a whole archive has a zero block there.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends early")
        while compressed and tar.fileobj.read(2**20):  # the checksum comes last
            check_content(path, count, tar.fileobj.tell(), archive_bytes)

    with tarfile.open(path, "r:*" if compressed else "r:", tarinfo=_BoundedHeader) as tar:
        yield tar, members()


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in b"LKxXg" and self.size > MAX_LINE_BYTES:
            raise tarfile.ReadError(f"a header is above the limit of {size_in_words(MAX_LINE_BYTES)}")
        return super()._proc_member(tar)  # type: ignore[misc]


def link_target(member: tarfile.TarInfo) -> str:
    """The name of the member that a hard or symbolic link stands for."""
    return os.path.normpath(member.linkname if member.islnk() else PurePosixPath(member.name).parent / member.linkname)


def _folder_for(archive: Path) -> Path:
    status = check_regular_file(archive)
    version = digest(f"{status.st_size} {status.st_mtime_ns} {status.st_ino}")
    return cache_dir() / "archives" / digest(str(archive.resolve())) / version / archive.name


def _cached(archive: Path, unpack: Callable[[Path], None]) -> Path:
    folder = _folder_for(archive)
    entry = folder.parents[1]

    def fill(partial: Path) -> None:
        log.info("Unpacking %s into the cache.", archive)
        inner = partial / folder.relative_to(entry)
        inner.mkdir(parents=True)
        try:
            unpack(inner)
        except (*DAMAGE, NotImplementedError) as error:
            raise UserError(f"{archive} cannot be unpacked ({error}). Copy it again, or unpack it yourself.") from None

    make_whole(entry, fill, str(archive.resolve()), f"{folder.relative_to(entry)} {file_version(archive.stat())}")
    return folder


class _Writer:
    """Unpacks members below one folder, through tarfile's `data` filter.

    Links become hard links, once all files are there. Some releases of Python let a chain of symbolic links lead a
    later member past the filter.
    """

    def __init__(self, archive: Path, folder: Path, cache_bytes: int) -> None:
        self._archive, self._folder, self._cache_bytes = archive, folder, cache_bytes
        self._total = 0
        self._links: dict[str, str] = {}

    def reserve(self, size: int) -> None:
        self._total += size
        if self._total > self._cache_bytes:
            raise UserError(
                f"{self._archive} unpacks to more than --cache-gb {self._cache_bytes / 1e9:g}. "
                "Raise that, or unpack it yourself."
            )

    def write(self, name: str, content: IO[bytes]) -> None:
        with self._new_file(name).open("wb") as file:
            shutil.copyfileobj(content, file)

    def link(self, name: str, target: str) -> None:
        self._links[os.path.normpath(name)] = target

    def finish_links(self) -> None:
        for name, target in self._links.items():
            for _ in range(MAX_FOLDER_DEPTH):
                target = self._links.get(target, target)
            if target.startswith(("/", "../")) or not (self._folder / target).is_file():
                raise UserError(
                    f"{self._archive}: the link {name} leads to no file in the archive. "
                    "Pack it again with links followed (tar -h), or unpack it yourself."
                )
            self._new_file(name).hardlink_to(self._folder / target)

    def _new_file(self, name: str) -> Path:
        _check_backslashes(self._archive, os.fsencode(name))
        member = tarfile.TarInfo(os.path.normpath(name.replace("\\", "/")))
        if member.name.count("/") >= MAX_FOLDER_DEPTH:
            raise UserError(f"{self._archive} has folders past the limit of {MAX_FOLDER_DEPTH} deep. Flatten it.")
        try:
            path = self._folder / tarfile.data_filter(member, str(self._folder)).name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        except tarfile.FilterError:
            raise UserError(f"{self._archive}: {name} would lie outside the archive's folder. Pack it again.") from None
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            raise UserError(f"{self._archive}: {name} cannot be made ({error.strerror}). Pack it again.") from None
        return path


def _check_backslashes(archive: Path, name: bytes) -> None:
    """Windows parts folders with a backslash, which in its East Asian code pages can also be half of a character."""
    if re.search(rb"[\x80-\xff]\\", name) and name.decode(errors="ignore").encode() != name:
        raise UserError(
            f"{archive} has names that are neither ASCII nor UTF-8, such as {name.decode(errors='replace')}, so its "
            "folders cannot be told apart. Pack it again with UTF-8 names (7z a -mcu=on NEW.zip FOLDER), or unpack it "
            "yourself in its code page (for Japanese: unzip -O cp932 FILE)."
        )


def _unpack_zip(archive: Path, writer: _Writer) -> None:
    with zipfile.ZipFile(archive) as zipped:
        size = sum(member.file_size for member in zipped.infolist())
        check_content(archive, len(zipped.infolist()), size, archive.stat().st_size)
        writer.reserve(size)
        names = [_zip_name(archive, member) for member in zipped.infolist()]
        for name, member in zip(names, zipped.infolist(), strict=True):
            if member.flag_bits & _ENCRYPTED:
                raise UserError(f"{archive} needs a password. Unpack it yourself.")
            if name.endswith(("/", "\\")):
                continue
            check_unpacked_size(archive, name, member.file_size)
            with zipped.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    writer.link(name, os.path.normpath(PurePosixPath(name).parent / os.fsdecode(content.read(4096))))
                else:
                    writer.write(name, content)
    writer.finish_links()


def _zip_name(archive: Path, member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without the flag that says so."""
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            _check_backslashes(archive, stored := member.filename.encode("cp437"))
            return stored.decode()
    return member.filename


def _unpack_tar(archive: Path, writer: _Writer) -> None:
    with tar_members(archive) as (tar, members):
        for member in members:
            if member.islnk() or member.issym():
                writer.link(member.name, link_target(member))
            elif member.isreg() and (content := tar.extractfile(member)):
                writer.reserve(member.size)
                writer.write(member.name, content)
    writer.finish_links()
