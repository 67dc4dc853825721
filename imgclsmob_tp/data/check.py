"""Reading a whole data set, to find what would spoil a training."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.pixel_range import warn_of_flat_images
from imgclsmob_tp.data.labels.matching import class_mapping
from imgclsmob_tp.data.part_names import TEST, TRAIN, UNLABELLED, VAL
from imgclsmob_tp.data.shards.sorting import are_sorted_by_class
from imgclsmob_tp.data.source import Grouping, Source, UnreadableImage
from imgclsmob_tp.data.splits.hashes import content_hashes
from imgclsmob_tp.data.splits.learnt import group_hashes, learnt_images_and_groups
from imgclsmob_tp.data.splits.look_alikes import find_look_alikes
from imgclsmob_tp.data.splits.units import first_of_each, joined
from imgclsmob_tp.data.views import Chain, fixed_sample
from imgclsmob_tp.formats.record import Learnt, Numbers, no_hashes
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import PROGRESS, log, progress_bar
from imgclsmob_tp.runtime.workers.pool import parallel_map
from model_zoo.pixels import RgbConversion

_FLATNESS_SAMPLE = 64
_CHUNK = 128
_CHUNKS_A_LINE = 500


@dataclass(frozen=True)
class _Scan:
    """Decodes a run of samples, and hashes their pixels, so that a copy with other metadata is found too."""

    source: Source
    to_rgb: RgbConversion

    def __call__(self, indices: range) -> tuple[list[int], dict[int, str]]:
        hashes, unreadable = [], {}
        for index in indices:
            try:
                picture = EncodedImage(self.source.read(index), self.to_rgb).decode()
                content = hashlib.sha256(f"{picture.size}".encode() + picture.tobytes()).digest()
                hashes.append(int.from_bytes(content[:8]) | 1)
            except UnreadableImage as error:
                hashes.append(0)
                unreadable[index] = str(error)
        return hashes, unreadable


def check(
    parts: dict[str, Source], numbers: Numbers | None, to_rgb: RgbConversion, workers: int, max_bad_fraction: float
) -> dict[str, Any]:
    """The findings. Training would fail if there are `failures`."""
    first = next(iter(parts.values()))
    classes = first.classes
    report: dict[str, Any] = {"parts": {}, "unreadable": []}
    hashes, names = [], []
    for part, source in parts.items():
        class_counts = source.class_counts()
        assert class_counts is not None
        own_hashes, unreadable = _scan(source, part, to_rgb, workers)
        warn_of_flat_images(fixed_sample(source, _FLATNESS_SAMPLE), to_rgb)
        indices = class_mapping(source.classes, classes, numbers)
        known = [classes[index] if index >= 0 else name for name, index in zip(source.classes, indices, strict=True)]
        counts: dict[str, int] = {}
        for name, count in zip(known, class_counts.tolist(), strict=True):
            if count:
                counts[name] = counts.get(name, 0) + count
        report["parts"][part] = {
            "source": source.name,
            "layout": source.layout,
            "samples": len(source),
            "unreadable": len(unreadable),
            "class_counts": counts,
            "imbalance": max(counts.values(), default=1) / min(counts.values(), default=1),
            **source.targets.label_facts(source.labels.values),
        }
        if source.groups is not None:
            report["parts"][part]["groups"] = len(np.unique(source.groups))
            report["parts"][part]["group_column"] = (source.details.grouping or Grouping()).title or None
        report["unreadable"] += [
            {"part": part, "file": source.locate(index), "reason": reason} for index, reason in unreadable.items()
        ]
        hashes.append(own_hashes)
        names.append(known)
    if found := report["parts"].pop(UNLABELLED, None):
        report[UNLABELLED] = {key: found[key] for key in ("source", "samples", "unreadable")}
    if TRAIN in parts and are_sorted_by_class(parts[TRAIN]):
        log.info("The shards of %s are sorted by class, which slows training. `pack` shuffles them.", parts[TRAIN].name)
    if to_rgb.pixel_range:
        report["pixel_range"] = list(to_rgb.pixel_range)
    report |= _duplicates(parts, hashes, names)
    report["in_trained_groups"] = _in_trained_groups(parts)
    report |= _class_mismatches(report["parts"], classes)
    report["failures"] = _failures(report, first, max_bad_fraction)
    return report


def _scan(source: Source, part: str, to_rgb: RgbConversion, workers: int) -> tuple[np.ndarray, dict[int, str]]:
    chunks = [range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK)]
    hashes = np.zeros(len(source), np.uint64)
    unreadable: dict[int, str] = {}
    with progress_bar(len(source), f"reading {part}", "image") as bar:
        for number, (own_hashes, own_unreadable) in enumerate(parallel_map(_Scan(source, to_rgb), chunks, workers)):
            hashes[chunks[number]] = np.array(own_hashes, np.uint64)
            unreadable |= own_unreadable
            bar.update(len(own_hashes))
            if (number + 1) % _CHUNKS_A_LINE == 0:
                log.log(PROGRESS, "read %d/%d of %s", chunks[number].stop, len(source), part)
    return hashes, unreadable


def _duplicates(parts: dict[str, Source], hashes: Sequence[np.ndarray], names: Sequence[list[str]]) -> dict[str, Any]:
    whole, pixels = Chain(list(parts.values()), "the data"), np.concatenate(hashes)
    same_pixels = np.where(pixels == 0, np.arange(len(whole)), first_of_each(pixels))
    pictures = joined([same_pixels, find_look_alikes(whole).firsts])
    is_repeated = (np.bincount(pictures)[pictures] > 1) & (pixels != 0)
    groups: dict[int, list[dict[str, str]]] = {}
    for (part, source), start, known in zip(parts.items(), whole.starts, names, strict=False):
        sets = source.labels.sets
        for index in np.flatnonzero(is_repeated[start : start + len(source)]).tolist():
            label = ", ".join(sorted(known[each] for each in sets[index].tolist()))
            copy = {"part": part, "file": source.locate(index), "label": label}
            groups.setdefault(int(pictures[start + index]), []).append(copy)

    def copies(key: str, holds: Callable[[set[str]], bool]) -> list[list[dict[str, str]]]:
        return [group for group in groups.values() if holds({copy[key] for copy in group})]

    return {
        "repeated_images": len(groups),
        "look_alikes": [
            groups[first] for first in np.unique(pictures[is_repeated & (pictures != same_pixels)]).tolist()
        ],
        "in_train_and_val": copies("part", lambda found: {TRAIN, VAL} <= found),
        "in_test_and_another_part": copies("part", lambda found: TEST in found and len(found - {UNLABELLED}) > 1),
        "under_two_labels": [
            group
            for group in groups.values()
            if len({copy["label"] for copy in group if copy["part"] != UNLABELLED}) > 1
        ],
        **({"unlabelled_copies": copies("part", lambda found: UNLABELLED in found)} if UNLABELLED in parts else {}),
    }


def _in_trained_groups(parts: dict[str, Source]) -> list[str]:
    learnt = Learnt.of(no_hashes(), groups=group_hashes(parts[TRAIN]) if TRAIN in parts else None)
    if len(learnt.groups):
        learnt |= Learnt.of(content_hashes(parts[TRAIN]))  # which tells a name that is used again from a copy
    held_out = [parts[part] for part in (VAL, TEST) if part in parts]
    return [
        source.locate(index)
        for source in held_out
        for index in np.flatnonzero(learnt_images_and_groups(source, learnt)[1]).tolist()
    ]


def _class_mismatches(parts: dict[str, Any], classes: tuple[str, ...]) -> dict[str, list[str]]:
    train, val = (list(parts[part]["class_counts"]) if parts.keys() >= {TRAIN, VAL} else [] for part in (TRAIN, VAL))
    known, trained, validated = set(classes), set(train), set(val)
    return {
        "unknown_in_val": [name for name in val if name not in known],
        "only_in_val": [name for name in val if name in known and name not in trained],
        "only_in_train": [name for name in train if name not in validated],
    }


def _failures(report: dict[str, Any], source: Source, max_bad_fraction: float) -> list[str]:
    failures = []
    train, val = report["parts"].get(TRAIN), report["parts"].get(VAL)
    if report["unknown_in_val"]:
        failures.append(f"validation has classes that training lacks: {first_few(report['unknown_in_val'])}")
    if train and not train["class_counts"]:
        failures.append("no training image has a label")
    elif train and len(source.classes) < source.targets.first.least_classes:
        failures.append("there is only one class")
    if train and train["unreadable"] > max_bad_fraction * train["samples"]:
        failures.append(f"{train['unreadable']} unreadable training images are above --max-bad-fraction")
    if val and val["unreadable"] == val["samples"]:
        failures.append("no validation image can be read")
    return failures
