"""WebDataset: tars whose consecutive members of one name form a sample."""

import gzip
import io
import json
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from imgclsmob_tp.data.columns import find_columns
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import BadShard, Record
from imgclsmob_tp.runtime.errors import UserError

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")
_LABEL_MEMBERS = ("cls", "class", "label", "cls.txt")
_SOURCE_KEY = "source_key"  # in the json member that `pack` writes


def read_tar(path: Path, columns: Columns, compressed: bool) -> Iterator[Record]:
    try:
        with tarfile.open(path, "r:*" if compressed else "r:") as tar:
            for key, members in groupby(_members(tar), key=lambda member: member[0]):
                yield _record(tar, key, members, columns, compressed)
            # tarfile ends quietly at a cut or damaged header; a whole archive has a zero block there.
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends early")
            while compressed and tar.fileobj.read(2**20):  # the checksum comes last
                pass
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise BadShard(f"is not a whole tar file ({error}). Copy it again.") from None


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # it would keep every header
        is_metadata = re.match(r"(\./)?__[^/]*__($|/)", member.name)
        if member.isreg() and not is_metadata and (match := _NAME.fullmatch(member.name)):
            yield match[1], match[2].lower(), member


def _record(
    tar: tarfile.TarFile,
    key: str,
    members: Iterator[tuple[str, str, tarfile.TarInfo]],
    columns: Columns,
    compressed: bool,
) -> Record:
    images: dict[str, Record] = {}
    fields: dict[str, bytes] = {}
    for _, stored_as, member in members:
        extension = stored_as.removesuffix(".gz")
        if extension in images or extension in fields:
            raise BadShard(f"has {key}.{extension} twice in a row. Give each sample its own name.")
        is_image = f".{extension}".endswith(IMAGE_SUFFIXES) or extension in ("img", "image", columns.image)
        if is_image and not compressed and extension == stored_as and not member.issparse():
            images[extension] = Record(key, "", member.size, member.offset_data, None)
        elif is_image or extension in (*_LABEL_MEMBERS, "json", columns.label):
            file = tar.extractfile(member)
            assert file is not None
            data = file.read() if extension == stored_as else gzip.decompress(file.read())
            if is_image:
                images[extension] = Record(key, "", len(data), None, data)
            else:
                fields[extension] = data
    image = images.get(columns.image or "") or (next(iter(images.values())) if len(images) == 1 else None)
    if image is None:
        remedy = f"Choose among {', '.join(images)} with --image-column." if images else "Remove the sample."
        raise BadShard(f"has {'several images' if images else 'no image'} for the sample {key}. {remedy}")
    try:
        described = json.loads(fields.pop("json", b"{}"))
    except ValueError:
        raise BadShard(f"has {key}.json, which is not valid JSON. Correct it.") from None
    described = described if isinstance(described, dict) else {"label": described}
    return image._replace(key=str(described.get(_SOURCE_KEY, key)), label=_label(key, fields, described, columns.label))


def _label(key: str, fields: dict[str, bytes], described: dict[str, object], chosen: str | None) -> str:
    # --label-column may be meant for a manifest of the same run, so it counts only where a sample has it.
    member = next((name for name in (chosen, *_LABEL_MEMBERS) if name in fields), None)
    if member is not None and (member == chosen or chosen not in described):
        return fields[member].decode(errors="replace").strip()
    if not described:
        raise BadShard(f"has no label for the sample {key}. It needs a .cls or .json member.")
    names = ["(image)", *described]
    try:
        name = (
            "cls"
            if "cls" in described and not chosen
            else names[find_columns(names, Columns("(image)", chosen), "")[1]]
        )
    except UserError as error:
        raise BadShard(f"has {key}.json, which{str(error).replace('(image), ', '')}") from None
    if isinstance(described[name], list | dict):
        raise BadShard(f"has {key}.json, whose {name} is not one label. Name another field with --label-column.")
    return "" if described[name] is None else str(described[name]).strip()


class TarWriter:
    """The same samples always give the same bytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._tar = tarfile.TarFile(fileobj=file, mode="w")

    def write(self, number: int, key: str, label: int, image: bytes, extension: str) -> None:
        members = {extension: image, "cls": str(label).encode(), "json": json.dumps({_SOURCE_KEY: key}).encode()}
        for suffix, data in members.items():
            member = tarfile.TarInfo(f"{number:09}.{suffix}")
            member.size = len(data)
            self._tar.addfile(member, io.BytesIO(data))

    def close(self) -> None:
        self._tar.close()
