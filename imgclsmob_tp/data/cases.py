"""`--pool-groups`: each group of a source is a case, which has several images and one label."""

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import GROUP, SUBJECTS, Labels, Source
from imgclsmob_tp.data.views import Subset, View, fixed_sample
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.target import MixedLabels

_CHUNK = 4096


class Cases(Subset):
    """The first image of each case stands for it, with the label of the whole case.

    `rows` are the images that count, by ascending index. Making one refuses a source that has no cases to give.
    """

    def __init__(self, source: Source, rows: np.ndarray | None = None) -> None:
        rows = np.arange(len(source)) if rows is None else rows
        _, firsts, inverse = np.unique(_groups_of(source)[rows], return_index=True, return_inverse=True)
        self.firsts = rows[np.sort(firsts)]
        super().__init__(source, self.firsts, source.name)
        self.numbers = np.full(len(source), -1)  # each image's case
        self.numbers[rows] = np.argsort(np.argsort(firsts))[inverse]
        self.sizes = np.bincount(self.numbers[rows], minlength=len(self))
        self._members, self._starts = rows[np.argsort(self.numbers[rows], kind="stable")], run_starts(self.sizes)
        self._take_joint_labels(rows)

    def members(self, cases: np.ndarray | int) -> np.ndarray:
        """The images of those cases, one case after the other."""
        sizes, starts = np.atleast_1d(self.sizes[cases]), self._starts[cases]
        return self._members[np.repeat(starts - run_starts(sizes), sizes) + np.arange(sizes.sum())]

    def shard_sizes(self) -> None:
        """A case's images may lie in any shards, so no order of the cases reads fewer of those."""

    def images(self) -> Source:
        """The whole source, in which each image has its case's label."""
        return View(self.whole, self.labels.take(self.numbers)) if self.targets.is_named else self.whole

    def name_of(self, case: int) -> str:
        column = self.details.columns.get(GROUP) or self.details.columns[SUBJECTS]
        return column.texts[column.codes[case]] or self.key(case)

    def _take_joint_labels(self, rows: np.ndarray) -> None:
        """Only named targets' labels can differ and still agree: a cell may be empty, and numbers have a mean."""
        source, differing = self.whole, set[int]()
        for chunk in (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)):
            is_other = source.labels_of(chunk) != self.labels_of(self.numbers[chunk])
            differing.update(self.numbers[chunk[is_other.reshape(len(chunk), -1).any(axis=1)]].tolist())
        joint = {case: self._joint_label(case) for case in sorted(differing)}
        if joint:
            labels = self.labels_of(np.arange(len(self)))
            labels[list(joint)] = list(joint.values())
            self.labels = Labels(source.targets, labels)

    def _joint_label(self, case: int) -> np.ndarray:
        try:
            return self.targets.label_of_group(self.whole.labels_of(self.members(case)))
        except MixedLabels as error:
            raise UserError(
                f"--pool-groups takes one label for each group, and the images of {self.name_of(case)!r} "
                f"in {self.name} {error}. Give them the group's label, or give --no-pool-groups."
            ) from None


def has_cases(source: Source) -> bool:
    """A column whose names never repeat makes a case of each image."""
    return GROUP in source.details.columns or SUBJECTS in source.details.columns


def _groups_of(source: Source) -> np.ndarray:
    if not has_cases(source):
        raise UserError(
            f"The answers are for groups of images (--pool-groups), and {source.name} has no groups. Name their "
            "column with --group-column, or give --no-pool-groups to take each image alone."
        )
    return np.arange(len(source)) if source.groups is None else source.groups


def run_starts(sizes: np.ndarray) -> np.ndarray:
    """Where each of some runs begins, if they lie end to end."""
    return np.cumsum(sizes) - sizes


def sample_of_cases(source: Source, size: int | None) -> Source:
    """Like `fixed_sample`, but it cuts no case in two. So it may have a few images more."""
    if size is None or size >= len(source) or source.groups is None:
        return fixed_sample(source, size)
    cases = Cases(source)
    order = shuffled(len(cases), 0)
    taken = order[run_starts(cases.sizes[order]) < size]
    return Subset(source, np.sort(cases.members(taken)), f"{source.name} (a fixed sample)")
