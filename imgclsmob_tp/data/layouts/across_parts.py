"""The flags for columns hold for all parts, so each part's table, and the advice on it, must suit the others'."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from imgclsmob_tp.config.advice import Choice
from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.options import Options, is_position
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.columns import NoSuchColumn, candidates
from imgclsmob_tp.data.tables.readers import is_table_name, open_table
from imgclsmob_tp.runtime.errors import UserError


def check_label_column(other: Source, train: Source) -> None:
    """The only column beside the images may be one that the training table has beside its labels."""
    title, header = other.details.label_title, train.details.header
    if title and title in header and train.details.label_title not in (*other.details.header, title):
        problem = f"{other.name} has {title!r}, but not the column with the labels of {train.name}."
        raise NoSuchColumn(f"{problem} Add that column.", [{"label_column": title}])


def suiting_training(choices: Sequence[Choice], train: Source) -> list[Choice]:
    """Of the advice on another part, that which leaves the training table readable."""
    return [each for each in choices if "target" not in each and _has_columns(train.details.header, each)]


def suiting_other_parts(choices: Sequence[Choice], options: Options) -> list[Choice]:
    """Of the advice on the training part, that which suits validation. A test table that does not suit is left out."""
    assert options.settings is not None
    for header in _headers(options.settings.val_data, options):
        choices = [each for each in choices if _has_columns(header, each)]
    for header in _headers(options.settings.test_data, options):
        choices = [each if _has_columns(header, each) else {**each, "test_data": None} for each in choices]
    return list(choices)


def _headers(specs: Sequence[str], options: Options) -> Iterator[Sequence[str]]:
    for path in (Path(spec).expanduser() for spec in specs if is_table_name(spec)):
        with suppress(UserError), open_table(path, options.columns, finder_for(path, options)) as table:
            if not (table.is_pair and any(label for _, label in table.head)):  # such a list needs no column
                yield table.header


def _has_columns(header: Sequence[str], choice: Choice) -> bool:
    titles = [choice.get("image_column"), choice.get("label_column"), choice.get("target")]
    named = (title.removesuffix(":number") for title in titles if isinstance(title, str))
    return all(
        candidates(header, "", title) or all(is_position(each) or each in header for each in title.split(","))
        for title in named
    )
