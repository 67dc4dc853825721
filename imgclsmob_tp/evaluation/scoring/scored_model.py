"""One model's results on one source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.ensemble_runner import EnsembleRunner
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.kept_answers import KeptAnswers
from imgclsmob_tp.evaluation.scoring.runner import ExportRunner, Runner
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.metrics.base import Outputs
from imgclsmob_tp.metrics.resampling import Resamples
from imgclsmob_tp.metrics.suite import MOST_SCORES
from imgclsmob_tp.metrics.unknowns import GivenScores
from imgclsmob_tp.runs.models.ensemble import Ensemble
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.scorecard import Scorecard, scorecard_for
from imgclsmob_tp.targets.targets import Targets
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
    answers: KeptAnswers | None = None
    is_pooled: bool = False  # if so, each sample of `source` stands for a group

    @property
    def samples(self) -> int:
        return len(self.source) - (0 if self.is_pooled else self.skipped)

    @property
    def has_groups(self) -> bool:
        return self.source.groups is not None

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        source = self.source
        return source.labels_of(indices) if source.is_indexed else np.array(list(map(source.target, indices.tolist())))

    def card_of(self, indices: np.ndarray, targets: Targets | None = None) -> Scorecard:
        """The scorecard of some samples, from the kept answers. They are numbered from 0 in it."""
        assert self.answers is not None
        gate = self.info.gate and GivenScores.above(self.info.gate.threshold)
        card = scorecard_for(targets or self.card.targets, len(indices), self.card.top_ks, gate)
        for places in self.answers.chunks(np.arange(len(indices))):
            rows = indices[places]
            card.add(Outputs(places, self.answers.logits[rows], self.labels_of(rows), self.answers.gate_scores[rows]))
        return card

    def result(self, with_flops: bool = False) -> dict[str, Any]:
        """What `eval --json` writes."""
        result: dict[str, Any] = {"model": self.info.name, "samples": self.samples, "skipped": self.skipped}
        if self.cost:
            result["params"] = self.cost.params
        if self.cost and with_flops:
            result |= {"macs": self.cost.macs, "flops": 2 * self.cost.macs}
        if self.has_groups:
            result |= {"groups": resamples_of(self.source).group_count, "pooled": self.is_pooled}
        return result | self.card.result(resamples_of(self.source))


def resamples_of(source: Source) -> Resamples:
    return Resamples.of(np.arange(len(source)) if source.groups is None else source.groups)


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
    weights: WeightSource,
    info: ModelInfo,
    source: Source,
    hardware: Hardware,
    top_ks: Sequence[int],
    keeps_answers: bool = False,
) -> ScoredModel:
    inference = runner_for(weights, info, source, hardware)
    log.info("Scoring %s from %s on %s images of %s", info.name, weights.label, f"{len(source):,}", source.name)
    log.info("%s", inference)
    card = Scorecard.of(info, len(source), top_ks)
    answers = KeptAnswers(len(source), len(info.classes)) if keeps_answers else None
    tally = inference.score(card, answers)
    if answers and card.unknowns is not None:
        answers.gate_scores[card.unknowns["index"], 0] = card.unknowns["score"]
    if card.left_out:
        log.info(
            "ROC AUC, average precision and the table's class probabilities are left out: they take up to %s images "
            "x classes.",
            f"{MOST_SCORES:,}",
        )
    for sign in card.warning_signs():
        log.info("%s", sign)
    return ScoredModel(weights, info, inference.cost, source, card, tally.skipped, answers)
