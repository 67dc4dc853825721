"""The parts of a data set, and the names that people give them."""

import re
from functools import lru_cache

TRAIN, VAL, TEST = "train", "val", "test"
UNLABELLED = "unlabelled"  # no part of a training: `check` and `audit` give this name to images without a label

PLAIN_NAMES = {
    TRAIN: ("train", "training", "ilsvrc2012_img_train"),
    VAL: ("val", "valid", "validation", "ilsvrc2012_img_val"),
    TEST: ("test", "testing"),
}
_BY_WORD = {name: part for part, names in PLAIN_NAMES.items() for name in names} | {"dev": VAL, "eval": VAL}
_JOINED = re.compile(r"(train|training|val|valid|validation|test|testing)(set|data|labels?|images?|imgs?|list)")
_STORAGE_WORDS = {"image", "images", "img", "imgs", "photos", "pictures", "media", "upload", "files", "data", "dataset"}
_STORAGE_WORDS |= {"part", "batch", "chunk", "shard", "jpg", "jpeg", "png"}


def words(name: str) -> list[str]:
    """`trainLabels_v2` has the words train, labels and v."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(maxsize=4096)
def part_named(name: str) -> str | None:
    """The one part that a name speaks of, as `seg_train`, `test1` and `ValidationSet.csv` do."""
    stems = (match[1] if (match := _JOINED.fullmatch(word)) else word for word in words(name))
    found = {_BY_WORD[stem] for stem in stems if stem in _BY_WORD}
    return found.pop() if len(found) == 1 else None


def part_of_path(path: str) -> str | None:
    """The part that the innermost such name in a path speaks of."""
    return next(filter(None, map(part_named, reversed(path.split("/")))), None)


def is_plain_name(name: str) -> bool:
    return any(name.lower() in names for names in PLAIN_NAMES.values())


def is_storage_name(name: str) -> bool:
    """Whether a folder's name, like `images`, `part_2` or `train`, says where files lie rather than what they show."""
    name_words = words(name)
    return is_plain_name(name) or (bool(name_words) and (name_words[-1] in _STORAGE_WORDS or "images" in name_words))
