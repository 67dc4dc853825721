"""Class names: their spelling, their order and their file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.limits import MAX_CLASSES, MAX_DESCRIPTION_BYTES
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.text import parse_json, read_text

_INTEGER = re.compile(r"-?[0-9]{1,1000}")
_NUMBERED_LINE = re.compile(r"([0-9]{1,7})[,;\t]")
_WNID_AND_WORDS = re.compile(r"(n[0-9]{8})[ \t].*")


def normalised(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters, and for spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def is_integer(name: str) -> bool:
    return bool(_INTEGER.fullmatch(name))


def all_integers(names: Collection[str]) -> bool:
    return all(map(is_integer, names))


def in_class_order(names: Collection[str]) -> list[str]:
    """Numbers by value, other names by code point."""
    return sorted(sorted(names), key=int) if all_integers(names) else sorted(names)


def told_apart(names: Sequence[str], ids: Sequence[object]) -> tuple[str, ...]:
    """Two classes of one name, such as ImageNet's two cranes, each get their id after it."""
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({id_})" for name, id_ in zip(names, ids, strict=True))


def check_class_count(count: int, owner: object) -> None:
    if count > MAX_CLASSES:
        raise UserError(f"{owner} has {count:,} classes, above the limit of {MAX_CLASSES:,}. Check its labels.")


def read_class_file(path: Path, labels: Collection[str] = ()) -> tuple[str, ...]:
    """A name a line, or JSON. A line that starts with # is a comment, unless it is one of the data's `labels`."""
    text = read_text(path, MAX_DESCRIPTION_BYTES).strip()
    if re.match(r'\[\s*["\[\]{]|\[\s*[0-9]+\s*,|\{\s*["}]', text):
        listed = _json_names(parse_json(text, path), path)
    else:
        check_class_count(text.count("\n"), path)
        _refuse_other_forms(text, path)
        listed = _line_names([normalised(line.strip()) for line in text.split("\n")], set(labels), path)
    check_class_count(len(listed), path)
    names = tuple(match[1] if (match := _WNID_AND_WORDS.fullmatch(name)) else name for name in listed)
    if not text or (labels and not names):
        raise UserError(f"{path} lists no classes. --classes takes one class name a line, or a JSON list.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path} lists {first_few(repeated)} more than once. Give each class its own name.")
    return names


def _refuse_other_forms(text: str, path: Path) -> None:
    """Taken a line at a time, a table's header or a list's brackets would shift or spoil the names."""
    first, *others = text.split("\n")
    numbers = [match and int(match[1]) for match in map(_NUMBERED_LINE.match, others)]
    is_table = len(others) > 1 and numbers in (list(range(len(others))), list(range(1, len(others) + 1)))
    if re.match(r"\[\s*'|\{\s*(['0-9])", text) or (
        is_table and not (_NUMBERED_LINE.match(first) or first.startswith("#"))
    ):
        raise UserError(
            f'{path} is a table or Python\'s text. --classes takes just a name a line, or JSON: ["cat", "dog"].'
        )


def _line_names(lines: list[str], labels: set[str], path: Path) -> list[str]:
    is_comment = [line.startswith("#") and line not in labels for line in lines]
    names = []
    for index, line in enumerate(lines):
        by_a_comment = any(is_comment[max(0, index - 1) : index] + is_comment[index + 1 : index + 2])
        # A lone # among names is the class of that sign, as in a set of characters.
        if (line and not is_comment[index]) or (line == "#" and not by_a_comment):
            names.append(line)
        elif not line and names and not by_a_comment:  # it may stand for a class, and shift those after it
            raise UserError(f"{path}, line {index + 1}, is empty. --classes takes one class name a line.")
    return names


def _json_names(value: Any, path: Path) -> list[str]:
    """From a list, or an object from index to name or from name to index."""
    if isinstance(value, dict):
        lists = [each for key, each in value.items() if isinstance(each, list) and not is_integer(key)]
        if "id2label" in value or len(lists) == 1:
            return _json_names(value.get("id2label") or lists[0], path)
        if all(type(index) is int for index in value.values()):
            by_index = {index: name for name, index in value.items()}
        else:
            by_index = {int(index): name for index, name in value.items() if is_integer(index)}
        if sorted(by_index) != list(range(len(value))):
            raise UserError(f"{path} must number its classes from 0, without gaps. Or write it as a list of names.")
        # Keras's list for ImageNet has a wnid and a word for each class.
        value = [name[0] if isinstance(name, list) and name else name for _, name in sorted(by_index.items())]
    if not isinstance(value, list) or not all(type(name) in (str, int) and str(name).strip() for name in value):
        raise UserError(f'{path} is not a list of class names. Write it like ["cat", "dog"].')
    return [normalised(str(name).strip()) for name in value]
