"""Scoring a one-class model. It says only "good" or "unknown", so errors and probabilities mean nothing for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.evaluation.breakdown import Breakdown
from imgclsmob_tp.evaluation.comparison import compare_figures, no_shared_class
from imgclsmob_tp.evaluation.known_classes import caught_figures, check_spellings, lacking_classes
from imgclsmob_tp.evaluation.scoring import resamples_of
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import UNKNOWN_SCORE, Predictor
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.metrics.intervals import Figure, Share
from imgclsmob_tp.targets.metrics.suite import with_intervals
from imgclsmob_tp.targets.metrics.verdicts import unknown_auc

Watcher = Callable[[np.ndarray, Arrays], None]  # is given a batch's indices and outputs


def is_of_its_class(source: Source, model: Model) -> np.ndarray:
    """For each image, whether it is a good part. Any other label counts as a fault."""
    model.check_labelling(source)
    check_spellings(source, model, lacking := lacking_classes(source, model))
    return ~np.isin(source.labels_of(np.arange(len(source))), lacking)


@dataclass(frozen=True)
class Inspection:
    """A one-class model's scores for the images of a source, both the good ones and those of other classes."""

    model: Model
    source: Source
    is_good: np.ndarray
    scores: np.ndarray  # NaN for an image that cannot be read
    cost: Cost | None = None

    @classmethod
    def of(cls, model: Model, source: Source, hardware: Hardware, watch: Watcher | None = None) -> Inspection:
        is_good, scores = is_of_its_class(source, model), np.full(len(source), np.nan, np.float32)
        predictor = Predictor(model, hardware)
        log.info(f"Scoring {len(source):,} images of %s: %s", source.name, predictor.describe(source))
        with predictor.run(source, "scoring") as results:
            for batch, outputs in results:
                scores[batch.indices] = outputs[UNKNOWN_SCORE]
                if watch:
                    watch(batch.indices, outputs)
        if not np.isfinite(scores).any():
            raise UserError(f"None of the {len(source):,} images of {source.name} can be read. Mend the files.")
        return cls(model, source, is_good, scores, predictor.cost)

    @property
    def threshold(self) -> float:
        assert self.model.info.gate is not None
        return self.model.info.gate.threshold

    @property
    def is_scored(self) -> np.ndarray:
        return np.isfinite(self.scores)

    @property
    def is_unknown(self) -> np.ndarray:
        return self.scores > self.threshold

    @property
    def samples(self) -> int:
        """As for any model, the scored images of its own class."""
        return int((self.is_good & self.is_scored).sum())

    @property
    def skipped(self) -> int:
        return int(self.is_good.sum()) - self.samples

    def __getitem__(self, rows: np.ndarray) -> Inspection:
        source = Subset(self.source, rows, self.source.name)
        return replace(self, source=source, is_good=self.is_good[rows], scores=self.scores[rows])

    def figures(self) -> dict[str, Figure]:
        """Those that the images can give: the share of the good ones called unknown, of the others, and the AUC."""
        resamples, both = resamples_of(self.source), self.is_scored
        good, others = both & self.is_good, both & ~self.is_good
        figures: dict[str, Figure] = {
            name: Share(self.is_unknown[rows], resamples[rows])
            for name, rows in (("unknown_share", good), ("caught_share", others))
            if rows.any()
        }
        if good.any() and others.any():
            figures["unknown_auc"] = unknown_auc(self.scores[both], others[both], resamples[both])
        return figures

    def values(self) -> dict[str, float]:
        return {name: figure.value for name, figure in self.figures().items()}

    def result(self, with_flops: bool = False) -> dict[str, Any]:
        """What `eval --json` writes."""
        result: dict[str, Any] = {"model": self.model.info.name, "unknown_threshold": self.threshold}
        if self.cost:
            result["params"] = self.cost.params
        if self.cost and with_flops:
            result |= {"macs": self.cost.macs, "flops": 2 * self.cost.macs}
        return result | self._measured()

    def by(self, breakdown: Breakdown) -> dict[str, dict[str, Any]]:
        """For each value of --by, the most false alarms first."""
        rows = {value: np.flatnonzero(breakdown.codes == code) for code, value in enumerate(breakdown.values)}
        parts = {value: self[each]._measured() for value, each in rows.items() if self.is_scored[each].any()}
        return dict(sorted(parts.items(), key=lambda part: -part[1].get("unknown_share", -1)))

    def compared_with(self, model: Model, hardware: Hardware) -> dict[str, Any]:
        if (is_of_its_class(self.source, model) != self.is_good).any():
            raise no_shared_class(self.source.name)
        other = Inspection.of(model, self.source, hardware)
        both = np.flatnonzero(self.is_scored & other.is_scored)
        ours, theirs = self[both].figures(), other[both].figures()
        about = {"model": other.model.info.name, "weights": other.model.label, "samples": len(both)}
        return about | compare_figures({name: (ours[name], theirs[name]) for name in ours})

    def _measured(self) -> dict[str, Any]:
        figures = self.figures()
        result: dict[str, Any] = {"samples": self.samples, "skipped": self.skipped}
        if self.source.groups is not None:
            result["groups"] = resamples_of(self.source).group_count
        result |= with_intervals(self.values(), figures)
        if "caught_share" in figures:
            others = self[np.flatnonzero(~self.is_good)]
            rows, lacking = np.flatnonzero(others.is_scored), lacking_classes(self.source, self.model)
            result["unknown_classes"] = caught = caught_figures(others.source, rows, others.is_unknown[rows], lacking)
            labels = self.source.labels_of(np.arange(len(self.source)))
            for row in caught["per_class"] if "unknown_auc" in figures else ():
                is_of_class = labels == self.source.classes.index(row["class"])
                row["unknown_auc"] = self[np.flatnonzero(self.is_good | is_of_class)].values()["unknown_auc"]
        return result
