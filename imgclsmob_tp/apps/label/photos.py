"""A label belongs to a photo's bytes, so it follows a photo that is renamed or moved."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage

_THREADS = 8
_SIDE = 8
_REPLACED = "#replaced-"
# Copies that are rescaled, recompressed or darkened pass this, and different leaves or solar cells do not.
_LEAST_CORRELATION = 0.99


class Fingerprint(NamedTuple):
    digest: str
    size: int
    changed_at: int  # with the size, it tells without reading that a photo is still the same
    thumbnail: str  # grey levels in Base64. It tells a photo that was saved again from another that took its name

    @property
    def stamp(self) -> tuple[int, int]:
        return self.size, self.changed_at


class PhotoChanges(NamedTuple):
    moved: dict[str, str]  # from old paths to new ones. One whose path another photo has taken gets a made-up one
    fingerprints: dict[str, Fingerprint]  # those that are new, by the paths of now
    edited: list[str]  # the photos that have other bytes now, and look as before


def stamp_of(folder: Path, file: str) -> tuple[int, int] | None:
    """The size and the time of the last change. None if there is no such file."""
    try:
        status = os.stat(f"{folder}/{file}")  # noqa: PTH116 (making a Path takes longer than the call)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else None


def take_fingerprints(folder: Path, files: Iterable[str]) -> dict[str, Fingerprint]:
    """Of those that can be read."""

    def fingerprint(file: str) -> tuple[str, Fingerprint | None]:
        if not (stamp := stamp_of(folder, file)):
            return file, None
        try:
            content = (folder / file).read_bytes()
        except OSError:
            return file, None
        return file, Fingerprint(hashlib.sha256(content).hexdigest()[:16], *stamp, _thumbnail(content))

    with ThreadPoolExecutor(_THREADS) as threads:
        return {file: found for file, found in threads.map(fingerprint, files) if found}


def compare_photos(
    folder: Path, known: Mapping[str, Fingerprint], files: Iterable[str], set_aside: Collection[str]
) -> PhotoChanges:
    """What has become of the known photos. They are looked for among `files`, and only those of their size are read."""
    doubted = {file: fingerprint for file, fingerprint in known.items() if stamp_of(folder, file) != fingerprint.stamp}
    sizes = {fingerprint.size for fingerprint in doubted.values()}
    unknown = [file for file in dict.fromkeys(files) if file not in known] if doubted else []
    found = take_fingerprints(
        folder, [*doubted, *(file for file in unknown if (stamp := stamp_of(folder, file)) and stamp[0] in sizes)]
    )
    changed = [
        file for file, fingerprint in doubted.items() if file not in found or found[file].digest != fingerprint.digest
    ]
    places: dict[str, list[str]] = {}
    for file in sorted(found.keys() - (doubted.keys() - changed)):
        places.setdefault(found[file].digest, []).append(file)
    moved = {}
    for file in sorted(changed, key=lambda path: path in set_aside):
        if candidates := places.get(known[file].digest):
            moved[file] = min(candidates, key=lambda candidate: Path(candidate).name != Path(file).name)
            candidates.remove(moved[file])
    taken = set(moved.values())
    # A photo that cannot be decoded may be only half written, so what is known of it stays.
    unsure = {file for file in changed if file in found and file not in taken and not found[file].thumbnail}
    rewritten = [file for file in changed if file in found and file not in moved and file not in unsure]
    replaced = [file for file in rewritten if file in taken or not _look_alike(known[file], found[file])]
    moved |= {file: f"{file}{_REPLACED}{known[file].digest}" for file in replaced}
    fingerprints = {file: found[file] for file in taken | (found.keys() & known.keys()) - moved.keys() - unsure}
    return PhotoChanges(moved, fingerprints, [file for file in rewritten if file not in moved])


def last_path(file: str) -> str:
    """Where a photo lay, also if another has taken its path."""
    return file.partition(_REPLACED)[0]


def _thumbnail(content: bytes) -> str:
    try:
        image = EncodedImage(content)
        picture = image.decode(shrink=max(1, min(image.width, image.height) // (8 * _SIDE)))
    except UnreadableImage:
        return ""
    return base64.b64encode(picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()).decode()


def _look_alike(first: Fingerprint, second: Fingerprint) -> bool:
    """Also after quarter turns. If the first could not be decoded, the second may be its mended form."""
    if not first.thumbnail:
        return True
    one, other = (
        np.frombuffer(base64.b64decode(fingerprint.thumbnail), np.uint8).reshape(_SIDE, _SIDE)
        for fingerprint in (first, second)
    )
    one, other = one - one.mean(), other - other.mean()
    product = max((np.rot90(one, turns) * other).sum() for turns in range(4))
    return bool(product > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))
