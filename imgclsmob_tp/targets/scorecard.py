"""All the metrics of a model: a suite for each of its targets, and its gate's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.metrics.accepted_answers import AcceptedAnswers
from imgclsmob_tp.metrics.base import Figures, Metric, Outputs, finite_or_none
from imgclsmob_tp.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.metrics.resampling import Resamples
from imgclsmob_tp.metrics.suite import Suite, with_intervals
from imgclsmob_tp.metrics.unknowns import Unknowns
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import ModelInfo

MEAN_ERROR = "mean_error"  # of several targets


class Scorecard:
    def __init__(self, targets: Targets, samples: int, top_ks: Sequence[int] = (), gate: Gate | None = None) -> None:
        self.targets, self.top_ks = targets, top_ks
        self.suites = [target.new_suite(samples, top_ks) for target in targets]
        self.unknowns, self._gate = Unknowns(gate) if gate else None, gate
        self.accepted = AcceptedAnswers() if targets.acceptance else None

    @classmethod
    def of(cls, info: ModelInfo, samples: int, top_ks: Sequence[int] = ()) -> Scorecard:
        return scorecard_for(Targets.of(info), samples, top_ks, info.gate)

    @property
    def metrics(self) -> list[Metric]:
        """For merging over hosts."""
        own = [metric for suite in self.suites for metric in suite.metrics]
        return own + [metric for metric in (self.unknowns, self.accepted) if metric is not None]

    def add(self, outputs: Outputs) -> None:
        parts = self.targets.with_labels(outputs.logits, outputs.labels)
        for suite, (_, logits, labels) in zip(self.suites, parts, strict=True):
            is_known = ~np.isnan(labels) if self.targets.is_named else slice(None)
            suite.add(Outputs(outputs.indices[is_known], logits[is_known], labels[is_known]))
        if self.unknowns is not None:
            self.unknowns.add(outputs)
        if self.accepted is not None:
            with np.errstate(invalid="ignore"):
                is_accepted = self.targets.is_accepted(numpy_ops, outputs.logits.astype(np.float64))
            if self._gate and outputs.embeddings is not None:
                is_accepted &= self._gate.scores(outputs.embeddings) <= self._gate.threshold
            self.accepted.add(Outputs(outputs.indices, is_accepted, self.targets.wrong_answers(*outputs[1:3])))

    @property
    def names(self) -> list[str]:
        """The figures' names. The first picks the best epoch, unless --best-metric names another."""
        return self.suites[0].names

    @property
    def left_out(self) -> list[str]:
        """The figures that would take too much memory."""
        return self.suites[0].left_out

    @property
    def shown_names(self) -> list[str]:
        """Those that each epoch's line shows."""
        return self.suites[0].shown_names(self.top_ks)

    def figures(self) -> Figures:
        return self.suites[0].figures() | self._verdict_figures()

    def result(self, resamples: Resamples | None = None) -> dict[str, Any]:
        """As `eval --json` has them. `resamples` has a row for each sample of the source, and adds the intervals."""
        return with_intervals(self.suites[0].result() | self._verdict_figures(), self.resampled(resamples))

    def resampled(self, resamples: Resamples | None) -> dict[str, Figure]:
        """The figures in a form that gives intervals, under the names that `figures` has."""
        if resamples is None:
            return {}
        figures = self._resampled_targets(resamples)
        if self.unknowns is not None:
            figures["unknown_share"] = Share(self.unknowns.is_unknown, resamples[self.unknowns["index"]])
        if self.accepted is not None:
            figures |= self.accepted.resampled(resamples[self.accepted["index"]])
        return figures

    def _resampled_targets(self, resamples: Resamples) -> dict[str, Figure]:
        return self.suites[0].resampled(resamples[self.suites[0].predictions["index"]])

    @property
    def part_names(self) -> list[str]:
        """The figures that `--by` shows. The first ranks the parts."""
        return self.suites[0].part_names

    def warning_signs(self) -> list[str]:
        """A sentence for each sign that the model has not learnt the task."""
        return self.suites[0].warning_signs()

    def _verdict_figures(self) -> Figures:
        own = [metric.figures() for metric in (self.unknowns, self.accepted) if metric is not None]
        return {name: value for figures in own for name, value in figures.items()}


class _NamedScorecard(Scorecard):
    """A target's figure is called NAME/FIGURE. A target that no image has a label for has no figures."""

    def _by_name(self) -> list[tuple[str, Suite]]:
        return [(target.name, suite) for target, suite in zip(self.targets, self.suites, strict=True)]

    @property
    def names(self) -> list[str]:
        own = [f"{target}/{name}" for target, suite in self._by_name() for name in suite.names]
        return [MEAN_ERROR, "loss", *own] if len(self.suites) > 1 else [*own, "loss"]

    @property
    def left_out(self) -> list[str]:
        return [f"{target}/{name}" for target, suite in self._by_name() for name in suite.left_out]

    @property
    def shown_names(self) -> list[str]:
        shown = [(target, name) for target, suite in self._by_name() for name in suite.shown_names((1,))]
        return ["loss", *(f"{target}/{name}" for target, name in shown if name != "loss")]

    def figures(self) -> Figures:
        scored = [(target, suite.figures()) for target, suite in self._by_name() if len(suite.predictions)]
        own = {f"{target}/{name}": value for target, figures in scored for name, value in figures.items()}
        return dict.fromkeys(self.names) | self._overall() | own

    def result(self, resamples: Resamples | None = None) -> dict[str, Any]:
        figures, results = self.resampled(resamples), {}
        for target, suite in self._by_name():
            own = {"samples": len(suite.predictions)} | (suite.result() if len(suite.predictions) else {})
            results[target] = with_intervals(own, figures, f"{target}/")
        return with_intervals(self._overall(), figures) | {"targets": results}

    def _resampled_targets(self, resamples: Resamples) -> dict[str, Figure]:
        scored = [(target, suite) for target, suite in self._by_name() if len(suite.predictions)]
        each = [suite.resampled(resamples[suite.predictions["index"]]) for _, suite in scored]
        errors = [suite.resampled_main_error(own) for (_, suite), own in zip(scored, each, strict=True)]
        overall = {
            "loss": [own["loss"].values for own in each],
            MEAN_ERROR: [own for own in errors if np.isfinite(own[0])],
        }
        figures: dict[str, Figure] = {
            name: Resampled(np.mean(values, axis=0), resamples, most=math.inf)
            for name, values in overall.items()
            if values
        }
        for (target, _), own in zip(scored, each, strict=True):
            figures |= {f"{target}/{name}": figure for name, figure in own.items()}
        return figures

    @property
    def part_names(self) -> list[str]:
        return [f"{target}/{name}" for target, suite in self._by_name() for name in suite.part_names]

    def warning_signs(self) -> list[str]:
        scored = [(printable(target), suite) for target, suite in self._by_name() if len(suite.predictions)]
        return [f"{target}: {sign}" for target, suite in scored for sign in suite.warning_signs()]

    def _overall(self) -> Figures:
        scored = [suite for suite in self.suites if len(suite.predictions)]
        # An error is None if the labels do not vary, and a loss if an output is not finite.
        errors = [error for suite in scored if (error := suite.main_error()) is not None]
        losses = np.array([suite.predictions.figures()["loss"] for suite in scored] or [None], float)
        overall = {"loss": finite_or_none(losses.mean())}
        if len(self.suites) > 1:
            overall[MEAN_ERROR] = float(np.mean(errors)) if errors and overall["loss"] is not None else None
        return overall | self._verdict_figures()


def scorecard_for(targets: Targets, samples: int, top_ks: Sequence[int] = (), gate: Gate | None = None) -> Scorecard:
    return (_NamedScorecard if targets.is_named else Scorecard)(targets, samples, top_ks, gate)
