"""All the metrics of a model: a suite for each of its targets, and its gate's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from imgclsmob_tp.metrics.base import Figures, Metric, Outputs
from imgclsmob_tp.metrics.unknowns import Unknowns
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import ModelInfo


class Scorecard:
    def __init__(self, targets: Targets, samples: int, top_ks: Sequence[int] = (), gate: Gate | None = None) -> None:
        self.targets, self._top_ks = targets, top_ks
        self.suites = [target.new_suite(samples, top_ks) for target in targets]
        self.unknowns = Unknowns(gate) if gate else None

    @classmethod
    def of(cls, info: ModelInfo, samples: int, top_ks: Sequence[int] = ()) -> Scorecard:
        return cls(Targets.of(info), samples, top_ks, info.gate)

    @property
    def metrics(self) -> list[Metric]:
        """For merging over hosts."""
        own = [metric for suite in self.suites for metric in suite.metrics]
        return own if self.unknowns is None else [*own, self.unknowns]

    def add(self, outputs: Outputs) -> None:
        parts = self.targets.with_labels(outputs.logits, outputs.labels)
        for suite, (_, logits, labels) in zip(self.suites, parts, strict=True):
            suite.add(Outputs(outputs.indices, logits, labels))
        if self.unknowns is not None:
            self.unknowns.add(outputs)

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
        return self.suites[0].shown_names(self._top_ks)

    def figures(self) -> Figures:
        return self.suites[0].figures() | self._gate_figures()

    def result(self) -> dict[str, Any]:
        """As `eval --json` has them."""
        return self.suites[0].result() | self._gate_figures()

    def warning_signs(self) -> list[str]:
        """A sentence for each sign that the model has not learnt the task."""
        return self.suites[0].warning_signs()

    def _gate_figures(self) -> Figures:
        return {} if self.unknowns is None else self.unknowns.figures()
