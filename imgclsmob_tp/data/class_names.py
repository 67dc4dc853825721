"""Class names: their spelling, their order and their file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.text import read_text

_INTEGER = re.compile(r"-?[0-9]+")
_WNID_AND_WORDS = re.compile(r"(n[0-9]{8})[ \t].*")


def normalised(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters, and for spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def all_integers(names: Collection[str]) -> bool:
    return all(_INTEGER.fullmatch(name) for name in names)


def in_class_order(names: Collection[str]) -> list[str]:
    """Numbers by value, other names by code point."""
    return sorted(sorted(names), key=int) if all_integers(names) else sorted(names)


def read_class_file(path: Path) -> tuple[str, ...]:
    """A name a line; of a line like `n01440764 tench, Tinca tinca`, the wnid."""
    lines = [normalised(line.strip()) for line in read_text(path).strip().split("\n")]
    if "" in lines:
        raise UserError(f"{path}, line {lines.index('') + 1}, is empty. --classes takes one class name a line.")
    names = tuple(match[1] if (match := _WNID_AND_WORDS.fullmatch(line)) else line for line in lines)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path} lists {first_few(repeated)} more than once. Give each class its own name.")
    return names
