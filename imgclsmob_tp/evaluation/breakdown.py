"""`eval --by`: the figures for each site, camera or month."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.data.options import COLUMN
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.targets.figure_styles import lower_is_better
from imgclsmob_tp.targets.metrics.resampling import Resamples

_MOST_VALUES = 1000
_EMPTY = "(empty)"


class Breakdown:
    """Several columns give a part for each combination of their values."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        for name in names:
            if COLUMN + name not in source.details.columns:
                header = source.details.header
                known = f"Its columns are {first_few(header, 12)}.{did_you_mean(name, header)}"
                remedy = known if header else "It takes a table with a header, or shards with a field of that name."
                raise UserError(f"{source.name} ({source.layout}) has no column {name!r} for --by. {remedy}")
        columns = [source.details.columns[COLUMN + name] for name in names]
        found, self.codes = np.unique(np.stack([column.codes for column in columns], 1), axis=0, return_inverse=True)
        if len(found) > _MOST_VALUES:
            raise UserError(
                f"--by {' --by '.join(names)} makes {len(found):,} parts, above the limit of {_MOST_VALUES:,}. "
                "Choose a column with fewer values, or work from the table of --predictions."
            )
        self.values = [
            ", ".join(column.texts[code] or _EMPTY for column, code in zip(columns, row, strict=True))
            for row in found.tolist()
        ]

    def check_groups_whole(self, source: Source) -> None:
        assert source.groups is not None
        groups, counts = np.unique(
            np.unique(np.stack([source.groups, self.codes], 1), axis=0)[:, 0], return_counts=True
        )
        if counts.max() > 1:
            image = source.locate(int(np.argmax(source.groups == groups[counts.argmax()])))
            raise UserError(
                f"--pool-groups gives a group one answer, and the group of {image} has several values under --by. "
                "Leave out one of the two flags."
            )

    def figures(self, scored: ScoredModel) -> dict[str, dict[str, Any]]:
        """By value, the worst first."""
        assert scored.answers is not None
        parts, ranks, groups = {}, {}, resamples_of(scored.source).groups
        for code, value in enumerate(self.values):
            if len(rows := np.flatnonzero((self.codes == code) & scored.answers.is_scored)):
                card, resamples = scored.card_of(rows), Resamples.of(groups[rows])
                counts = {"samples": len(rows)} | ({"groups": resamples.group_count} if scored.has_groups else {})
                parts[value] = counts | card.result(resamples)
                ranks[value] = badness(card.part_names[0], card.figures()[card.part_names[0]])
        return {value: parts[value] for value in sorted(parts, key=ranks.__getitem__, reverse=True)}


def badness(name: str, figure: float | None) -> float:
    """Larger for a worse figure. A part without that figure comes last."""
    return -np.inf if figure is None else figure if lower_is_better(name) else -figure
