"""Images without labels: files, whole folders and manifests, as one source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config.advice import advising
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.manifest import open_manifest
from imgclsmob_tp.data.layouts.walking import images_below
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.source import Labels, Strings
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect


def open_unlabelled(names: Sequence[str], options: Options) -> FileSource:
    """A sample's key is its path from the working folder. A missing file is kept, to be reported in its turn."""
    options = replace(options, columns=replace(options.columns, has_labels=False, split=None, group=None))
    with advising(options.settings):
        paths = Strings(path for name in names for path in _paths(Path(name).expanduser(), options))
    if not len(paths):
        raise UserError(f"There are no images in {first_few(names)}. Give image files, folders or manifests.")
    source = FileSource(first_few(names), Path(), paths, Labels.none(len(paths)))
    protect(*names, images=source.origins)
    return source


def _paths(given: Path, options: Options) -> Iterator[str]:
    if given.is_dir():
        found = list(images_below(given, str(given).rstrip("/")))
        if not found:
            log.warning("%s has no images.", given)
        yield from found
    elif given.is_file() and is_table_name(given.name):
        source, here = open_manifest(given, options), Path.cwd()
        for path in map(source.path, range(len(source))):
            yield str(path.relative_to(here) if path.is_relative_to(here) else path)
    else:
        yield str(given)
