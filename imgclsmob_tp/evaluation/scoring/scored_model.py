"""One model's results on one source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.ensemble_runner import EnsembleRunner
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.runner import ExportRunner, Runner
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.metrics.suite import MOST_SCORES
from imgclsmob_tp.runs.models.ensemble import Ensemble
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.scorecard import Scorecard
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class ScoredModel:
    weights: WeightSource
    info: ModelInfo
    cost: Cost | None  # None where only cached features were scored, or an export does not say
    source: Source
    card: Scorecard
    skipped: int

    @property
    def samples(self) -> int:
        return len(self.source) - self.skipped

    def result(self, with_flops: bool = False) -> dict[str, Any]:
        """What `eval --json` writes."""
        result: dict[str, Any] = {"model": self.info.name, "samples": self.samples, "skipped": self.skipped}
        if self.cost:
            result["params"] = self.cost.params
        if self.cost and with_flops:
            result |= {"macs": self.cost.macs, "flops": 2 * self.cost.macs}
        return result | self.card.result()


def runner_for(weights: WeightSource, info: ModelInfo, source: Source, hardware: Hardware) -> Runner:
    if isinstance(weights, Ensemble):
        runners = [runner_for(member.weights, member.info, source, hardware) for member in weights.members]
        return EnsembleRunner(weights, runners, source, hardware)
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
    card = Scorecard.of(info, len(source), top_ks)
    tally = inference.score(card)
    if card.left_out:
        log.info("ROC AUC and average precision are left out: they take up to %s images x classes.", f"{MOST_SCORES:,}")
    for sign in card.warning_signs():
        log.info("%s", sign)
    return ScoredModel(weights, info, inference.cost, source, card, tally.skipped)
