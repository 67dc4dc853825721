"""ImageNet's classes, and the class lists of other libraries' checkpoints."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

# Besides the usual 1,000: MIIL's subset, timm's 12k, the release of 2011, and Google's, which has two more.
LARGER_SETS = (11221, 11821, 21841, 21843)


@cache
def imagenet_names() -> dict[str, str]:
    """The readable name of each of the 1,000 wnids, in the order of a pretrained model's logits."""
    return {row["wnid"]: row["name"] for row in _rows("imagenet_classes.csv")}


def imagenet_classes() -> tuple[str, ...]:
    return tuple(imagenet_names())


def readable_name(name: str) -> str:
    """A class's own name, unless that is one of ImageNet's wnids."""
    if name in imagenet_names() or not re.fullmatch(r"n\d{8}", name):
        return imagenet_names().get(name, name)
    return _all_of_imagenet().get(name, {}).get("name", name)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def unnamed_classes(count: int) -> tuple[str, ...]:
    """The classes of a head that names none: ImageNet's if one of its sets has this size, and else numbers."""
    if count in LARGER_SETS:
        return tuple(wnid for wnid, row in _all_of_imagenet().items() if row[str(count)])
    return imagenet_classes() if count == 1000 else numbered(count)


def named_classes(labels: Sequence[str]) -> tuple[str, ...]:
    """A checkpoint's labels. ImageNet's become wnids, which data sets use, and a repeated one gains its index."""
    if list(labels) == [f"LABEL_{index}" for index in range(len(labels))]:  # transformers' stand-ins for no names
        return unnamed_classes(len(labels))
    if len(labels) == 1000:
        first_words = [label.partition(",")[0].lower() for label in labels]
        # Spellings differ a little, so ask only that no name of ImageNet's stands in another place.
        ours = [name.lower() for name in imagenet_names().values()]
        differing = {theirs for theirs, name in zip(first_words, ours, strict=True) if theirs != name}
        if len(differing) <= 20 and not differing & set(ours):
            return imagenet_classes()
    counts = Counter(labels)
    return tuple(f"{label} ({index})" if counts[label] > 1 else label for index, label in enumerate(labels))


@cache
def _all_of_imagenet() -> dict[str, dict[str, str]]:
    return {row["wnid"]: row for row in _rows("imagenet21k_classes.csv")}


def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
