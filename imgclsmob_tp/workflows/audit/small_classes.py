"""The classes with too few images to judge. A head that has not seen a class's one image cannot know the class."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.workflows.features.regression import LabelledFeatures

_FEWEST, _ENOUGH = 3, 5  # different images. Between the two, a class is small only beside much larger ones


def find_small_classes(
    data: LabelledFeatures, rows: np.ndarray, folds: Folds, exempt: Collection[str] = ()
) -> dict[str, list[int]]:
    """The samples of each small class. One that lies in a single fold, as one patient's does, counts as small too."""
    members: dict[str, list[int]] = defaultdict(list)
    for chunk in data.chunks(rows) if data.target.classes else ():
        for row, label in zip(chunk.tolist(), data.labels_of(chunk), strict=True):
            for name in data.target.label_names(label):
                members[name].append(row)
    sizes = Counter({name: len(np.unique(folds.copies[own])) for name, own in members.items()})
    least = np.clip(np.median([*sizes.values()] or [0]) / 2, _FEWEST, _ENOUGH)
    return {
        name: members[name]
        for name in sorted(members, key=sizes.__getitem__)
        if name not in exempt and (sizes[name] < least or not np.ptp(folds.numbers[members[name]]))
    }
