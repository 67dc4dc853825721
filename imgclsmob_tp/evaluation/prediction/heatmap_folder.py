"""The folder of `predict --heatmaps`."""

import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from PIL import Image

from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.runtime.outputs import atomic_write, declare_output

_SUFFIX = ".heatmap.png"  # so that no photo in the folder is replaced
_LONGEST_STEM = 200  # bytes; with the suffix and that of a partial file, a name stays within the usual 255


class HeatMapFolder:
    def __init__(self, folder: Path, source: FileSource, other_outputs: Mapping[str, Path]) -> None:
        declare_output("--heatmaps", folder, is_folder=True)
        self._folder, self._source, own = folder, source, folder.resolve()
        for flag, path in other_outputs.items():
            if own.is_relative_to(path.resolve()):
                raise UserError(
                    f"{flag} {path} is a file, and --heatmaps needs a folder there. Give each its own path."
                )
        for path in map(source.path, range(len(source))):
            if path.name.endswith(_SUFFIX) and path.parent.resolve() == own:
                raise UserError(f"--heatmaps {folder} would replace the input {path.name}. Choose another folder.")
        self._root = os.path.commonpath({self._path(index).parent for index in range(len(source))})
        self._taken: set[str] = set()

    def write(self, index: int, picture: Image.Image) -> Path:
        """The name is the image's path below the folder that holds all inputs, with a number if that is taken."""
        parts = self._path(index).relative_to(self._root).parts
        stem = os.fsencode(printable(Path("_".join(parts)).stem).replace("\\", "-"))[-_LONGEST_STEM:].decode(
            errors="ignore"
        )
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in self._taken)  # some disks ignore case
        self._taken.add(name.casefold())
        with atomic_write(path := self._folder / f"{name}{_SUFFIX}", is_output=True) as file:
            picture.save(file, "PNG")
        return path

    def _path(self, index: int) -> Path:
        return Path(os.path.normpath(self._source.path(index)))
