"""Shards that a description lists for a part, that are named for it, or that lie in its folder."""

import glob
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from imgclsmob_tp.data.archives import is_unpacked, is_zip
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.layouts.walking import file_names
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.shards.formats import is_shard_file, is_tar, shards_named_for
from imgclsmob_tp.data.shards.locating import open_local_shards
from imgclsmob_tp.data.shards.webdataset import is_webdataset
from imgclsmob_tp.data.tables.readers import is_table_name


def find(place: Place) -> Iterator[Reading]:
    if place.described:
        yield place.described
        return
    found = {}
    if place.folder:
        found[str(place.folder)] = list(filter(is_shard_file, map(place.folder.joinpath, file_names(place.folder))))
    if place.root:
        found[f"{place.root} ({place.part} shards)"] = shards_for(place.part, place.root)
    for name, shards in found.items():
        has_images = place.images or place.has_image_folders
        if shards and not (has_images and is_archive(shards[0], place.options)):
            opener = partial(open_local_shards, name, shards, place.options)
            yield Reading(shards[0], Claim.SHARED if has_images else Claim.NAMED, opener, _pattern(shards))


def shards_for(part: str, root: Path) -> list[Path]:
    return [root / name for name in shards_named_for(part, file_names(root)) if is_shard_file(root / name)]


def is_archive(path: Path, options: Options) -> bool:
    """Whether a file is a packed folder: a zip that is no workbook, or a tar that is no WebDataset shard."""
    if is_table_name(path.name) or not path.is_file():
        return False
    return is_zip(path) or (is_tar(path) and (is_unpacked(path) or not is_webdataset(path, options.columns)))


def _pattern(shards: list[Path]) -> str:
    names = list(map(str, shards))
    pattern = str(shards[0].with_name(re.sub("[0-9]+", "*", shards[0].name)))
    return pattern if sorted(glob.glob(pattern)) == names else "::".join(names)  # noqa: PTH207
