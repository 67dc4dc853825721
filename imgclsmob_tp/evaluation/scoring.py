"""Scoring one model on one source. Training's validation and `probe` feed the same tally."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.loading.batches import Batch
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.suite import MOST_SCORES
from imgclsmob_tp.targets.pooling import case_gate_scores, case_logits
from imgclsmob_tp.targets.scorecard import Scorecard

_CHUNK_VALUES = 2**21


class Tally:
    """Feeds one pass over the data to the metrics, and counts its samples."""

    def __init__(self, card: Scorecard | None) -> None:
        self._card = card
        self.samples = self.skipped = self._not_finite = 0

    def add(self, batch: Batch, logits: np.ndarray | None = None, unknown_scores: np.ndarray | None = None) -> None:
        """A user's own ModelDesc has no logits, and is only counted."""
        self.samples += len(batch.indices)
        self.skipped += batch.skipped
        if self._card and logits is not None:
            self._not_finite += int((~np.isfinite(logits).all(axis=1)).sum())
            self._card.add(Outputs(batch.indices, logits, batch.arrays["labels"], unknown_scores))

    def merge_hosts(self, cluster: Cluster) -> None:
        """Every host calls it, and then has the tally of all."""
        totals = cluster.sum([self.samples, self.skipped, self._not_finite])
        self.samples, self.skipped, self._not_finite = map(int, totals)
        for metric in self._card.metrics if self._card and cluster.size > 1 else ():
            for rank, state in enumerate(cluster.gather_bytes(metric.state())):
                if rank != cluster.rank:
                    metric.merge(state)

    def check(self, source: Source, left_out: int = 0) -> None:
        """Refuse a score that does not cover `source` exactly, but for those that were left out on purpose."""
        if self.samples + self.skipped != len(source) - left_out:
            raise RunError(f"Validation saw {self.samples + self.skipped:,} of the {len(source):,} images.")
        if not self.samples:
            raise UserError(f"None of the {len(source):,} images of {source.name} can be read. Mend the files.")
        if self._not_finite:
            log.warning(
                "The model is counted wrong on %s, where its output is not finite.", counted(self._not_finite, "image")
            )

    def finish(self) -> int:
        """The scorecard is whole after this. Gives how many samples it has."""
        return self.samples


class CaseTally(Tally):
    """For a model of cases. A case's images may lie in any batch and on any host, so the metrics wait for all."""

    def __init__(self, card: Scorecard, source: Source, model: Model) -> None:
        super().__init__(None)
        self._case_card, self._source, self._model = card, source, model
        self._answers = KeptAnswers(len(source), len(model.info.classes))

    def add(self, batch: Batch, logits: np.ndarray | None = None, unknown_scores: np.ndarray | None = None) -> None:
        assert logits is not None
        super().add(batch)
        self._not_finite += int((~np.isfinite(logits).all(axis=1)).sum())
        self._answers.add(batch.indices, logits, unknown_scores)

    def merge_hosts(self, cluster: Cluster) -> None:
        super().merge_hosts(cluster)
        answers, rows = self._answers, np.flatnonzero(self._answers.is_scored)
        shared = zip(*map(cluster.gather_bytes, (rows.tobytes(), answers.logits[rows].tobytes())), strict=True)
        for indices, logits in shared:
            by_image = np.frombuffer(logits, np.float32).reshape(-1, answers.logits.shape[1])
            answers.add(np.frombuffer(indices, rows.dtype), by_image, None)

    def finish(self) -> int:
        cases, answers = self._answers.of_cases(self._source, self._model)
        for chunk in answers.chunks(np.arange(len(cases))):
            self._case_card.add(Outputs(chunk, answers.logits[chunk], cases.labels_of(chunk)))
        return len(cases)


class KeptAnswers:
    """A model's outputs for a whole source, so that parts of it can be scored without running the model again.

    The logits lie in a file without a name, since many classes make gigabytes of them.
    """

    def __init__(self, samples: int, width: int) -> None:
        with tempfile.TemporaryFile() as file:
            self.logits = np.asarray(np.memmap(file, np.float32, "w+", shape=(samples, width)))
        self.gate_scores = np.zeros(samples, np.float32)
        self.is_scored = np.zeros(samples, bool)

    def add(self, indices: np.ndarray, logits: np.ndarray, gate_scores: np.ndarray | None) -> None:
        self.logits[indices], self.is_scored[indices] = logits, True
        if gate_scores is not None:
            self.gate_scores[indices] = gate_scores

    def chunks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, _CHUNK_VALUES // self.logits.shape[1])
        return (indices[start : start + size] for start in range(0, len(indices), size))

    def of_cases(self, source: Source, model: Model) -> tuple[Cases, KeptAnswers]:
        """The source's cases, and the model's answer for each from those of its images that are scored."""
        cases, pooling = Cases(source, np.flatnonzero(self.is_scored)), model.record.pooling
        answers = KeptAnswers(len(cases), self.logits.shape[1])
        with np.errstate(invalid="ignore"):  # an output that is not finite stays so
            for chunk in self.chunks(np.arange(len(cases))):
                rows, sizes = cases.members(chunk), cases.sizes[chunk]
                logits = case_logits(numpy_ops, model.targets, pooling, self.logits[rows].astype(np.float64), sizes)
                answers.add(chunk, logits, case_gate_scores(pooling, self.gate_scores[rows], sizes))
        return cases, answers


@dataclass(frozen=True)
class ScoredModel:
    model: Model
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

    def card_of(self, indices: np.ndarray) -> Scorecard:
        """The scorecard of some samples, from the kept answers. They are numbered from 0 in it."""
        assert self.answers is not None
        card = Scorecard(self.card.targets, len(indices), self.card.top_ks, self.model.info.gate)
        for places in self.answers.chunks(np.arange(len(indices))):
            rows = indices[places]
            card.add(
                Outputs(places, self.answers.logits[rows], self.source.labels_of(rows), self.answers.gate_scores[rows])
            )
        return card

    def by_case(self) -> ScoredModel:
        """From the kept answers for the images, if the model answers for cases."""
        if not self.model.record.pooling:
            return self
        assert self.answers is not None
        cases, answers = self.answers.of_cases(self.source, self.model)
        scored = replace(self, source=cases, answers=answers, is_pooled=True)
        return replace(scored, card=scored.card_of(np.arange(len(cases))))

    def result(self, with_flops: bool = False) -> dict[str, Any]:
        """What `eval --json` writes."""
        result: dict[str, Any] = {"model": self.model.info.name, "samples": self.samples, "skipped": self.skipped}
        if self.cost:
            result["params"] = self.cost.params
        if self.cost and with_flops:
            result |= {"macs": self.cost.macs, "flops": 2 * self.cost.macs}
        if self.has_groups or self.is_pooled:
            result |= {"groups": resamples_of(self.source).group_count, "pooled": self.is_pooled}
        return result | self.card.result(resamples_of(self.source))


def resamples_of(source: Source) -> Resamples:
    return Resamples.of(np.arange(len(source)) if source.groups is None else source.groups)


def score_model(
    model: Model, source: Source, hardware: Hardware, top_ks: Sequence[int], keeps_answers: bool = False
) -> ScoredModel:
    """A model of cases is scored on the source's cases."""
    predictor, info = Predictor(model, hardware), model.info
    if model.record.pooling:
        keeps_answers = True
        log.info(
            "The figures are those of %s, each with one answer for its images.", counted(len(Cases(source)), "group")
        )
    log.info("Scoring %s from %s on %s images of %s", info.name, model.label, f"{len(source):,}", source.name)
    log.info("%s", predictor.describe(source))
    card = Scorecard.of(info, len(source), top_ks)
    tally, answers = Tally(card), KeptAnswers(len(source), len(info.classes)) if keeps_answers else None
    with predictor.run(source, "scoring") as results:
        for batch, outputs in results:
            tally.add(batch, outputs[LOGITS], outputs.get(UNKNOWN_SCORE))
            if answers:
                answers.add(batch.indices, outputs[LOGITS], outputs.get(UNKNOWN_SCORE))
    tally.check(source)
    scored = ScoredModel(model, predictor.cost, source, card, tally.skipped, answers).by_case()
    if scored.card.left_out:
        log.info(
            "ROC AUC, average precision and the table's class probabilities are left out: they take up to %s images "
            "x classes.",
            f"{MOST_SCORES:,}",
        )
    for sign in scored.card.warning_signs():
        log.info("%s", sign)
    return scored
