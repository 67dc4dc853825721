"""All the metrics of a model: a suite for each of its targets, and its gate's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Figures, Metric, Outputs, finite_or_none
from imgclsmob_tp.targets.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.suite import Suite, with_intervals
from imgclsmob_tp.targets.metrics.verdicts import AcceptedAnswers, Unknowns
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import ModelInfo

MEAN_ERROR = "mean_error"  # of several targets


class Scorecard:
    """The figure of a named target is called NAME/FIGURE. A target that no image has a label for has no figures."""

    def __init__(self, targets: Targets, samples: int, top_ks: Sequence[int] = (), gate: Gate | None = None) -> None:
        self.targets, self.top_ks = targets, top_ks
        self.suites = [target.new_suite(samples, top_ks) for target in targets]
        self.unknowns = Unknowns(gate.threshold) if gate else None
        self.accepted = AcceptedAnswers() if targets.acceptance else None

    @classmethod
    def of(cls, info: ModelInfo, samples: int, top_ks: Sequence[int] = ()) -> Scorecard:
        return cls(Targets.of(info), samples, top_ks, info.gate)

    @property
    def metrics(self) -> list[Metric]:
        """For merging over hosts."""
        of_suites = [metric for suite in self.suites for metric in suite.metrics]
        return of_suites + [metric for metric in (self.unknowns, self.accepted) if metric is not None]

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
            if self.unknowns is not None and outputs.unknown_scores is not None:
                is_accepted &= outputs.unknown_scores <= self.unknowns.threshold
            self.accepted.add(Outputs(outputs.indices, is_accepted, self.targets.wrong_answers(*outputs[1:3])))

    @property
    def names(self) -> list[str]:
        """The figures' names. The first picks the best epoch, unless --best-metric names another."""
        of_suites = self._of_each_suite(lambda suite: suite.names)
        return [MEAN_ERROR, "loss", *of_suites] if len(self.suites) > 1 else [*dict.fromkeys([*of_suites, "loss"])]

    @property
    def left_out(self) -> list[str]:
        """The figures that would take too much memory."""
        return self._of_each_suite(lambda suite: suite.left_out)

    @property
    def shown_names(self) -> list[str]:
        """Those that each epoch's line shows. Named targets have room for the top-1 error alone."""
        top_ks = (1,) if self.targets.is_named else self.top_ks
        return [
            "loss",
            *self._of_each_suite(lambda suite: [each for each in suite.shown_names(top_ks) if each != "loss"]),
        ]

    @property
    def part_names(self) -> list[str]:
        """The figures that `--by` shows. The first ranks the parts."""
        return self._of_each_suite(lambda suite: suite.part_names)

    def figures(self) -> Figures:
        of_suites = {
            _prefix(target) + name: value for target, suite in self._scored() for name, value in suite.figures().items()
        }
        if self.targets.is_named:
            return dict.fromkeys(self.names) | self._overall() | of_suites
        return of_suites | self._overall()

    def result(self, resamples: Resamples | None = None) -> dict[str, Any]:
        """As `eval --json` has them. `resamples` has a row for each sample of the source, and adds the intervals."""
        figures, results = self.resampled(resamples), []
        for target, suite in zip(self.targets, self.suites, strict=True):
            count = {"samples": len(suite.predictions)} if target.name else {}
            suite_result = suite.result() if len(suite.predictions) else {}
            results.append(with_intervals(count | suite_result, figures, _prefix(target)))
        overall, each = with_intervals(self._overall(), figures), self.targets.by_name(results)
        return overall | each if self.targets.is_named else each | overall

    def resampled(self, resamples: Resamples | None) -> dict[str, Figure]:
        """The figures in a form that gives intervals, under the names that `figures` has."""
        if resamples is None:
            return {}
        each = [(*pair, pair[1].resampled(resamples[pair[1].predictions["index"]])) for pair in self._scored()]
        figures = {_prefix(target) + name: figure for target, _, of_suite in each for name, figure in of_suite.items()}
        if self.targets.is_named:
            errors = [
                error for _, suite, of_suite in each if np.isfinite((error := suite.resampled_main_error(of_suite))[0])
            ]
            for name, values in (("loss", [of_suite["loss"].values for *_, of_suite in each]), (MEAN_ERROR, errors)):
                if values:
                    figures[name] = Resampled(np.mean(values, axis=0), resamples, most=math.inf)
        if self.unknowns is not None:
            figures["unknown_share"] = Share(self.unknowns.is_unknown, resamples[self.unknowns["index"]])
        if self.accepted is not None:
            figures |= self.accepted.resampled(resamples[self.accepted["index"]])
        return figures

    def warning_signs(self) -> list[str]:
        """A sentence for each sign that the model has not learnt the task."""
        signs = [(printable(target.name), sign) for target, suite in self._scored() for sign in suite.warning_signs()]
        return [f"{name}: {sign}" if name else sign for name, sign in signs]

    def _of_each_suite(self, names: Callable[[Suite], list[str]]) -> list[str]:
        pairs = zip(self.targets, self.suites, strict=True)
        return [_prefix(target) + name for target, suite in pairs for name in names(suite)]

    def _scored(self) -> list[tuple[Target, Suite]]:
        return [
            (target, suite) for target, suite in zip(self.targets, self.suites, strict=True) if len(suite.predictions)
        ]

    def _overall(self) -> Figures:
        """The figures that are about no single target."""
        scored, overall = [suite for _, suite in self._scored()], {}
        if self.targets.is_named:
            losses = np.array([suite.predictions.figures()["loss"] for suite in scored] or [None], float)
            overall["loss"] = finite_or_none(losses.mean())
        if len(self.suites) > 1:
            # An error is None if the labels do not vary, and a loss if an output is not finite.
            errors = [error for suite in scored if (error := suite.main_error()) is not None]
            overall[MEAN_ERROR] = float(np.mean(errors)) if errors and overall["loss"] is not None else None
        for metric in (self.unknowns, self.accepted):
            overall |= {} if metric is None else metric.figures()
        return overall


def _prefix(target: Target) -> str:
    return f"{target.name}/" if target.name else ""
