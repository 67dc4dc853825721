"""Outputs that another library writes, or that are checked before they are kept."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imgclsmob_tp.runtime.outputs.copies import replace_keeping_copy
from imgclsmob_tp.runtime.outputs.guard import check_replaceable


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Gives where to write a file or a folder, which replaces `path` unless there is an error.

    The draft lies in a temporary folder, so whatever is written beside it is deleted.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        yield (draft := Path(folder) / "draft")
        for each in (path, *path.rglob("*")):
            check_replaceable(each)
        replace_keeping_copy(draft, path)
