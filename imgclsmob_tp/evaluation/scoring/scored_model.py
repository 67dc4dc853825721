"""One model's results on one source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.runner import ExportRunner, Runner
from imgclsmob_tp.evaluation.scoring.warning_signs import warning_signs
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.metrics import statistics
from imgclsmob_tp.metrics.figure_names import MOST_SCORES
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.metrics.suites import Suite
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class ScoredModel:
    weights: WeightSource
    info: ModelInfo
    cost: Cost | None  # None where only cached features were scored, or an export does not say
    source: Source
    suite: Suite
    skipped: int

    def result(self, with_flops: bool = False) -> dict[str, Any]:
        """What `eval --json` writes."""
        predictions, classes = self.suite.predictions, self.info.classes
        result = {"model": self.info.name, "samples": len(predictions), "skipped": self.skipped, **self.errors()}
        if self.cost:
            result["params"] = self.cost.params
        if self.cost and with_flops:
            result |= {"macs": self.cost.macs, "flops": 2 * self.cost.macs}
        result |= {name: value for name, value in self.suite.figures().items() if not name.startswith("error_")}
        counts = predictions.class_counts()
        result |= counts.macro_averages(of_all=self.info.multi_label)
        if isinstance(predictions, Predictions):
            result |= _about_one_label(predictions, classes)
        rows = counts.rows(classes)
        if self.suite.scores:
            rows = [row | self.suite.scores.areas(index) for row, index in zip(rows, counts.occurring(), strict=True)]
        return result | {"per_class": rows}

    def errors(self) -> dict[str, Any]:
        """The top-k errors; with several labels, the figures that stand in for them."""
        predictions = self.suite.predictions
        if not isinstance(predictions, Predictions):
            return dict(self.suite.figures())
        wrong, samples = {k: predictions.wrong(k) for k in predictions.top_ks}, len(predictions)
        errors = {f"top{k}_error": count / samples for k, count in wrong.items()}
        return errors | {f"top{k}_interval": statistics.wilson_interval(count, samples) for k, count in wrong.items()}


def _about_one_label(predictions: Predictions, classes: Sequence[str]) -> dict[str, Any]:
    bins = statistics.reliability(predictions)
    return {
        **({"positive_class": classes[1]} if len(classes) == 2 else {}),
        "calibration_error": statistics.calibration_error(bins),
        "reliability": bins,
        "most_confused": statistics.most_confused(predictions, classes),
    }


def runner_for(weights: WeightSource, info: ModelInfo, source: Source, hardware: Hardware) -> Runner:
    if isinstance(weights, Export):
        return ExportRunner(weights, info, source, hardware)
    load_tensorflow()
    from imgclsmob_tp.evaluation.scoring.inference import Inference

    return Inference(weights, info, source, hardware)


def score_model(
    weights: WeightSource, info: ModelInfo, source: Source, hardware: Hardware, top_ks: Sequence[int]
) -> ScoredModel:
    inference = runner_for(weights, info, source, hardware)
    log.info("Scoring %s from %s on %s images of %s", info.name, weights.label, f"{len(source):,}", source.name)
    log.info("%s", inference)
    suite = Suite.of(info, len(source), top_ks)
    tally = inference.score(suite.metrics)
    if suite.scores is None:
        log.info("ROC AUC and average precision are left out: they take up to %s images x classes.", f"{MOST_SCORES:,}")
    for sign in warning_signs(suite, info.classes):
        log.info("%s", sign)
    return ScoredModel(weights, info, inference.cost, source, suite, tally.skipped)
