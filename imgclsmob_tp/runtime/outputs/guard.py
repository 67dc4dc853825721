"""The inputs and outputs of the command that is running.

Whatever opens an input calls `protect`, and a command calls `declare_output` before its work. A clash is refused
by whichever of the two calls comes second. Each write and delete is checked once more when it happens.
"""

import mimetypes
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs.receipts import disown

Images = Callable[[], Iterable[str]]  # gives the real paths of a data set's images


class WouldReplace(UserError):
    def __init__(self, flag: str, path: Path, what: str = "one of the inputs") -> None:
        super().__init__(f"{flag} {path} would replace {what}. Choose another path.")


class _Output(NamedTuple):
    flag: str
    path: Path
    is_ours: Callable[[Path], bool] | None
    is_image: bool


@dataclass
class _CommandFiles:
    """Paths are real ones, so a link hides nothing."""

    inputs: set[str] = field(default_factory=set)
    images: list[Images] = field(default_factory=list)
    outputs: dict[str, _Output] = field(default_factory=dict)


_RUNNING: ContextVar[_CommandFiles | None] = ContextVar("command_files", default=None)


def _files() -> _CommandFiles:
    return _RUNNING.get() or _CommandFiles()


@contextmanager
def guarded() -> Iterator[None]:
    """Wraps or decorates a command. A command that another one calls shares the caller's files."""
    token = _RUNNING.set(_files())
    try:
        yield
    finally:
        _RUNNING.reset(token)


def protect(*inputs: str | Path | None, images: Images | None = None) -> None:
    """Name files that the command reads. `images` are many, so they are listed only if an output could be one."""
    files = _files()
    paths = (os.path.expanduser(each) for each in inputs if each)  # noqa: PTH111 (a spec need not be a valid path)
    found = {os.path.realpath(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113
    for table in (path for path in found - files.inputs if path.lower().endswith(".csv")):
        disown(Path(table))  # a table of ours that is read as data may be all that a model's labels are in
    files.inputs |= found
    files.images += [images] if images else []
    for real, output in files.outputs.items():
        if real in files.inputs or (images and output.is_image and output.path.is_file() and real in images()):
            raise WouldReplace(output.flag, output.path)


def unprotect(path: Path) -> None:
    """For an input that the command is meant to rewrite."""
    _files().inputs.discard(os.path.realpath(path))


def declare_output(
    flag: str,
    path: Path | None,
    *,
    is_folder: bool = False,
    is_image: bool = False,
    is_ours: Callable[[Path], bool] | None = None,
) -> None:
    """Refuse, before the work, an output that would fail after it or that would replace something of the user's.

    Where we choose a file's name, as in a run folder, `is_ours` tells whether a file that is there may be replaced.
    """
    if path is None:
        return
    _check_writable(flag, path, is_folder)
    files, real = _files(), os.path.realpath(path)
    if is_stream(path):
        return
    if (earlier := files.outputs.get(real)) and earlier.flag != flag and not is_folder:
        raise UserError(f"{earlier.flag} and {flag} both write {path}. Give each its own file.")
    files.outputs[real] = _Output(flag, path, is_ours, is_image)
    check_replaceable(path)
    if path.is_file() and is_image and any(real in images() for images in files.images):
        raise WouldReplace(flag, path)
    if path.is_file() and not is_image and (mimetypes.guess_type(path)[0] or "").startswith("image/"):
        raise WouldReplace(flag, path, "an image")


def check_replaceable(path: Path) -> None:
    files, real = _files(), os.path.realpath(path)
    output = files.outputs.get(real)
    if real in files.inputs:
        raise WouldReplace(output.flag if output else "The output", path)
    if output and output.is_ours and path.is_file() and path.stat().st_size and not output.is_ours(path):
        raise UserError(
            f"{path} was not written by imgclsmob-tp, and this command would replace it. "
            f"Move that file, or choose another {output.flag}."
        )


def is_users_to_edit(path: Path) -> bool:
    """Whether the file is a declared output whose earlier content is kept, if it is not our own.

    `label` has a history of its files. A run's folder refuses files that are not its own, and rewrites its models and
    records at every epoch, so only the settings in it are kept.
    """
    output = _files().outputs.get(os.path.realpath(path))
    return output is not None and output.flag != "--labels" and (output.flag != "--save-dir" or path.suffix == ".yaml")


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout, even if the shell has sent that to a file, or a named pipe."""
    is_descriptor = path.is_symlink() and (
        path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_relative_to("/proc")
    )
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def _check_writable(flag: str, path: Path, is_folder: bool) -> None:
    nearest = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    is_there = nearest == path.absolute()
    if is_there and nearest.is_dir() and not is_folder:
        raise UserError(f"{flag} {path} is a folder. Give a file's name.")
    if ((is_folder or not is_there) and not nearest.is_dir()) or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write to {flag} {path}, because of {nearest}. Choose another path.")
