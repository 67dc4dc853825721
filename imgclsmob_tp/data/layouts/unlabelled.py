"""Images without labels: files, whole folders and manifests, as one source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config.advice import advising
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.manifest import open_manifest
from imgclsmob_tp.data.layouts.walking import images_below
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.source import GROUP, Details, Labels, Source, Strings
from imgclsmob_tp.data.tables.input_columns import InputReader
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import joined_column
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect


def open_unlabelled(
    names: Sequence[str], options: Options, inputs: InputReader | None = None, group: str | None = None
) -> FileSource:
    """A sample's key is its path from the working folder. A missing file is kept, to be reported in its turn.

    `group` is the column that says which images are one case. If any table is given, all images need it.
    """
    inputs = inputs if inputs and inputs.specs else None
    wanted = tuple(dict.fromkeys(spec.name for spec in inputs.specs)) if inputs else ()
    columns = replace(options.columns, has_labels=False, split=None, group=group, inputs=wanted)
    options, tables = replace(options, columns=columns), list[Source]()

    def paths_in(given: Path) -> Iterator[str]:
        if given.is_file() and is_table_name(given.name):
            table, here = open_manifest(given, options), Path.cwd()
            tables.append(inputs.with_inputs(table) if inputs else table)
            for path in map(table.path, range(len(table))):
                yield str(path.relative_to(here) if path.is_relative_to(here) else path)
        elif inputs:
            raise UserError(
                f"{given} is no table, and the model takes {first_few(wanted)} beside each image. Give a table, such "
                "as a CSV file, with each image's path and those columns. An empty cell is a missing value."
            )
        elif given.is_dir():
            found = list(images_below(given, str(given).rstrip("/")))
            if not found:
                log.warning("%s has no images.", given)
            yield from found
        else:
            yield str(given)

    with advising(options.settings):
        paths = Strings(path for name in names for path in paths_in(Path(name).expanduser()))
    if not len(paths):
        raise UserError(f"There are no images in {first_few(names)}. Give image files, folders or manifests.")
    source = FileSource(first_few(names), Path(), paths, Labels.none(len(paths)))
    if group and tables:
        _check_cases_named(source, tables, group)
    if keys := [*(spec.key for spec in (inputs.specs if inputs else ())), *[GROUP] * bool(group and tables)]:
        joined = {key: joined_column([table.details.columns[key] for table in tables]) for key in keys}
        source.details = Details(columns=joined)
    protect(*names, images=source.origins)
    return source


def _check_cases_named(source: Source, tables: Sequence[Source], group: str) -> None:
    for table in tables:
        if GROUP not in table.details.columns:
            raise UserError(
                f"The answers are for cases, and {table.name} has no column {group!r} to say which images are one. "
                "Name its column with --group-column, or give --no-pool-groups to take each image alone."
            )
    if sum(map(len, tables)) < len(source):
        raise UserError(f"A table's cases are in its column {group!r}, which other files lack. Give the two apart.")
