"""WebDataset: tars whose members of one name form a sample."""

import gzip
import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from imgclsmob_tp.data.archives import DAMAGE, check_unpacked_size, link_target, tar_members
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES
from imgclsmob_tp.data.limits import MAX_MEMBER_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import BadShard, ShardRecord, field_text, label_cell
from imgclsmob_tp.data.tables.columns import NoSuchColumn, label_field, with_recorded
from imgclsmob_tp.runtime.cache_folder import cache_dir
from imgclsmob_tp.runtime.errors import size_in_words
from imgclsmob_tp.runtime.text import parse_json

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)")
_METADATA = re.compile(r"(\./)?__[^/]*__($|/)")
_LABEL_MEMBERS = ("cls", "class", "label", "cls.txt")
_OTHER_LABEL_MEMBERS = ("cls", "cls2", "index", "inx", "id")  # by their last suffix; a label in the json comes first
_SOURCE_KEY = "source_key"  # in the json member that `pack` writes


class _Member(NamedTuple):
    key: str
    extension: str  # in lower case
    is_spooled: bool  # it lies in the spool file, and not as it is in the tar
    offset: int
    size: int
    spelt: str = ""  # the extension as it is written, since it may turn out to hold part of the key


def is_webdataset(path: Path, columns: Columns) -> bool:
    """Whether a tar is a shard rather than a packed folder. The first image with a label of its name settles it."""
    images, labels, has_others = set(), set(), False
    # A damaged tar counts as a shard, whose reader says what is wrong with it.
    with suppress(*DAMAGE), tar_members(path) as (_, members):
        for member in members:
            if member.isdir() or not (match := _NAME.fullmatch(member.name)):
                continue
            key, extension = match[1], match[2].lower().removesuffix(".gz")
            if _is_image(extension, columns):
                images.add(key)
            elif _is_label(extension, columns):
                labels.add(key)
            if key in images and key in labels:
                return True
            has_others |= "/" in key.removeprefix("./") or not (key in images or _last(extension) == "cls")
        return not has_others
    return True


def read_tar(path: Path, columns: Columns, compressed: bool) -> Iterator[ShardRecord]:
    """A sample's members may lie anywhere, so what cannot be read in place waits in a spool file until the end."""
    with path.open("rb") as shard, tempfile.TemporaryFile(dir=cache_dir() / "shards") as spool:
        try:
            members = list(_members(path, columns, compressed, spool))
        except DAMAGE as error:
            raise BadShard(f"is not a whole tar file ({error}). Copy it again.") from None
        spool.flush()

        def content(member: _Member) -> bytes:
            return os.pread((spool if member.is_spooled else shard).fileno(), member.size, member.offset)

        for key, sample in _samples(_with_dotted_keys(members, columns), columns):
            images = {name: member for name, member in sample.items() if _is_image(name, columns)}
            fields = {name: content(member) for name, member in sample.items() if name not in images}
            described = _described(key, fields.pop("json", b"{}"))
            if not images and not fields and not _has_label(described, columns):
                continue  # a stray file, such as stats.json
            image = _the_image(key, images, columns)
            label, field = _label(key, fields, described, columns)
            offset, data = (None, content(image)) if image.is_spooled else (image.offset, None)
            layout = f"WebDataset shards, images in .{image.extension} and labels in {field}"
            extras = (field_text(described[name]) if name in described else None for name in columns.extras().values())
            own_key = str(described.get(_SOURCE_KEY, key))
            yield ShardRecord(own_key, label, image.size, offset, data, layout, extras=tuple(extras))


def _last(extension: str) -> str:
    return extension.rpartition(".")[2]


def _is_image(extension: str, columns: Columns) -> bool:
    named = ("img", "image", columns.image or columns.recorded_image)
    return f".{extension}".lower().endswith(IMAGE_SUFFIXES) or extension in named


def _is_label(extension: str, columns: Columns) -> bool:
    endings = (*_LABEL_MEMBERS, *_OTHER_LABEL_MEMBERS, "json", columns.label or columns.recorded_label)
    return any(extension == ending or extension.endswith(f".{ending}") for ending in endings if ending)


def _members(path: Path, columns: Columns, compressed: bool, spool: IO[bytes]) -> Iterator[_Member]:
    """The images and labels. A link has the content of the member that it leads to."""
    stored: dict[str, _Member] = {}
    found: list[tuple[str, str, str]] = []
    links: dict[str, str] = {}
    with tar_members(path, compressed) as (tar, members):
        for number, member in enumerate(members):
            match = _NAME.fullmatch(member.name)
            key, stored_as = (match[1], match[2].lower()) if match else ("", "")
            extension, name = stored_as.removesuffix(".gz"), os.path.normpath(member.name)
            is_wanted = _is_image(extension, columns) or _is_label(extension, columns)
            if member.size > MAX_MEMBER_BYTES:
                raise _too_large(member.name)
            if member.islnk() or member.issym():
                # A hard link stands for the member of that name so far; a later one may have the name too.
                links[name] = links[f"/{number}"] = links.get(target := link_target(member), target)
            elif member.isreg() and is_wanted and (compressed or extension != stored_as or member.issparse()):
                start, file = spool.tell(), tar.extractfile(member)
                assert file is not None
                _copy(file if extension == stored_as else gzip.GzipFile(fileobj=file), spool, member.name)
                check_unpacked_size(path, "its content", spool.tell())  # a gzipped member outgrows its header's size
                stored[f"/{number}"] = _Member(key, extension, True, start, spool.tell() - start)
                links[name] = f"/{number}"
            elif member.isreg() and not compressed:
                stored[f"/{number}"] = _Member(key, extension, False, member.offset_data, member.size)
                links[name] = f"/{number}"
            if match and is_wanted and not member.isdir() and not _METADATA.match(member.name):
                found.append((key, match[2][: len(extension)], f"/{number}"))
    for key, extension, name in found:
        for _ in range(8):  # symbolic links may lead forward, and to each other
            name = name if name in stored else links.get(name, name)
        if name not in stored:
            raise BadShard(f"has {key}.{extension}, a link to no file in it. Pack it with links followed (tar -h).")
        yield stored[name]._replace(key=key, extension=extension.lower(), spelt=extension)


def _copy(file: IO[bytes] | gzip.GzipFile, spool: IO[bytes], name: str) -> None:
    size = 0
    while block := file.read(2**20):
        size += spool.write(block)
        if size > MAX_MEMBER_BYTES:
            raise _too_large(name)


def _too_large(name: str) -> BadShard:
    return BadShard(
        f"has {name}, which unpacks to more than the limit of {size_in_words(MAX_MEMBER_BYTES)}. Remove it."
    )


def _with_dotted_keys(members: list[_Member], columns: Columns) -> list[_Member]:
    """A key ends at the first dot, unless a longer one has an image and a label: rose.5.jpg and rose.5.cls."""

    def longer(member: _Member) -> tuple[str, str]:
        ending = "cls.txt" if member.extension.endswith("cls.txt") else _last(member.extension)
        return f"{member.key}.{member.spelt}"[: -len(ending) - 1], ending

    labelled = {member.key for member in members if member.extension in (*_LABEL_MEMBERS, "json")}
    with_image = {longer(member)[0] for member in members if _is_image(member.extension, columns)}
    whole = {
        longer(member)[0]
        for member in members
        # 1.seg.png and 1.seg.json beside 1.cls are more about the sample 1.
        if not _is_image(member.extension, columns) and not (member.key in labelled and longer(member)[1] == "json")
    } & with_image
    if any(
        "." in (name or "")
        for name in (columns.image or columns.recorded_image, columns.label or columns.recorded_label)
    ):
        return members
    return [
        member._replace(key=key, extension=extension) if key in whole else member
        for member, (key, extension) in zip(members, map(longer, members), strict=True)
    ]


def _samples(members: list[_Member], columns: Columns) -> list[tuple[str, dict[str, _Member]]]:
    """In the order of their first members. A key that comes again, whole, is another sample, as in joined tars."""
    samples: list[tuple[str, dict[str, _Member]]] = []
    latest: dict[str, dict[str, _Member]] = {}
    for key, sample_members in groupby(members, key=lambda member: member.key):
        run: dict[str, _Member] = {}
        for member in sample_members:
            if run.setdefault(member.extension, member) is not member:
                raise BadShard(f"has {key}.{member.extension} twice in a row. Give each sample its own name.")
        is_whole = {_is_image(extension, columns) for extension in run} == {True, False}
        if key in latest and latest[key].keys().isdisjoint(run) and not is_whole:
            latest[key] |= run
        else:
            samples.append((key, run))
            latest[key] = run
    return samples


def _the_image(key: str, images: dict[str, _Member], columns: Columns) -> _Member:
    image = images.get(columns.image or columns.recorded_image or "") or (
        next(iter(images.values())) if len(images) == 1 else None
    )
    if image is None:
        remedy = f"Choose among {', '.join(images)} with --image-column." if images else "Remove the sample."
        raise BadShard(f"has {'several images' if images else 'no image'} for the sample {key}. {remedy}")
    return image


def _described(key: str, text: bytes) -> dict[str, object]:
    try:
        described = parse_json(text, f"{key}.json")
    except ValueError as error:
        raise BadShard(f"has a bad member. {error} Correct it.") from None
    return described if isinstance(described, dict) else {"label": described}


def _json_field(described: dict[str, object], columns: Columns) -> str:
    columns = with_recorded(columns, list(described))
    return "cls" if "cls" in described and not columns.label else label_field(list(described), columns)


def _has_label(described: dict[str, object], columns: Columns) -> bool:
    try:
        label_cell(described[_json_field(described, columns)], columns, "")
    except (NoSuchColumn, BadShard):
        return False
    return True


def _label(key: str, fields: dict[str, bytes], described: dict[str, object], columns: Columns) -> tuple[str, str]:
    """The label, and where it was."""
    chosen = columns.label or columns.recorded_label
    # --label-column may be meant for a manifest of the same run, so it counts only where a sample has it.
    member = next((name for name in (chosen, *_LABEL_MEMBERS) if name in fields), None)
    if member is None and not _has_label(described, columns):
        groups = ([name for name in fields if _last(name) == ending] for ending in _OTHER_LABEL_MEMBERS)
        others = next(filter(None, groups), [])
        if len(others) > 1:
            raise BadShard(
                f"has several labels for the sample {key}. Choose among {', '.join(others)} with --label-column."
            )
        member = others[0] if others else None
    if member is not None and (member == chosen or chosen not in described):
        return fields[member].decode(errors="replace").strip(), f".{member}"
    if not described:
        raise BadShard(f"has no label for the sample {key}. It needs a .cls or .json member.")
    try:
        name = _json_field(described, columns)
    except NoSuchColumn as error:
        raise BadShard(f"has {key}.json, which{error}") from None
    return label_cell(described[name], columns, f"{name!r} of {key}.json"), f"{name!r} of .json"


class TarWriter:
    """Writes a tar whose bytes depend on its samples alone."""

    def __init__(self, file: BinaryIO) -> None:
        self._tar = tarfile.TarFile(fileobj=file, mode="w")

    def write(
        self, number: int, key: str, label: int | list[int], image: bytes, extension: str, extras: dict[str, str]
    ) -> None:
        members, described = {extension: image}, {_SOURCE_KEY: key, **extras}
        if isinstance(label, list):
            members["json"] = json.dumps({**described, "labels": label}).encode()
        else:
            members |= {"cls": str(label).encode(), "json": json.dumps(described).encode()}
        for suffix, data in members.items():
            member = tarfile.TarInfo(f"{number:09}.{suffix}")
            member.size = len(data)
            self._tar.addfile(member, io.BytesIO(data))

    def close(self) -> None:
        self._tar.close()
