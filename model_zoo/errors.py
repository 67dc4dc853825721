"""The errors for bad input, and the wording that their messages share."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Self


class UserError(ValueError):
    """Bad input or settings. The message names the culprit and the remedy."""


class ArgumentError(UserError):
    """Bad input whose remedy is another value for `argument`. A program can add its own name for that."""

    def __init__(self, message: str, argument: str = "model") -> None:
        super().__init__(message)
        self.argument = argument


class NewerFormatError(UserError):
    """A sound file that this release cannot read. It must never be taken for a damaged one."""

    @classmethod
    def of(cls, file: object, found: object, newest: int) -> Self:
        return cls(f"{file} has format version {found}, and this release reads up to {newest}. Upgrade imgclsmob-tp.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known names, led by a space; empty if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=3)
    return f" Did you mean {' or '.join(by_lower_case[name] for name in near)}?" if near else ""


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """The first items, and how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def how_to_install(extra: str) -> str:
    """The command that adds an extra to this copy of the package, which may have no checkout."""
    if (Path(__file__).parents[1] / "train_tf.py").is_file():
        return f'In the project\'s folder, run: pip install ".[{extra}]"'
    # pip keeps the installed package, and fetches only what the extra needs.
    return f'Run: pip install "imgclsmob-tp[{extra}]"'


def size_in_words(byte_count: int) -> str:
    """Such as "32 MiB"."""
    power = min(max(byte_count.bit_length() - 1, 0) // 10, 3)
    return f"{byte_count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
