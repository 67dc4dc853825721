"""`predict` for a model of cases: one answer for the images of each."""

from collections.abc import Iterator

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring import KeptAnswers
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, UNKNOWN_SCORE
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable

_ROOM = 2  # times the largest case of the model's data. More images in one place are likely those of several cases
_MOST_UNNAMED = 16  # images in such a case, where the model knows no size


class CaseOutputs:
    """Gathers the outputs for a source's images, since those of a case need not lie together."""

    def __init__(self, source: Source, model: Model) -> None:
        self.cases, self._model = Cases(source), model
        self._kept = KeptAnswers(len(source), len(model.info.classes))
        _check_sizes(self.cases, model)

    def add(self, indices: np.ndarray, outputs: Arrays) -> None:
        is_finite = np.isfinite(outputs[LOGITS]).all(axis=1)
        scores = outputs[UNKNOWN_SCORE][is_finite] if UNKNOWN_SCORE in outputs else None
        self._kept.add(indices[is_finite], outputs[LOGITS][is_finite], scores)

    def batches(self) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Some cases' numbers and their outputs, in order. A missing image may be the one that tells, so a case that
        lacks any has no outputs."""
        cases, is_scored = self.cases, self._kept.is_scored
        lacking = np.unique(cases.numbers[~is_scored])
        for case in lacking.tolist():
            log.warning("The case %s has no answer, since one of its images has none.", printable(cases.name_of(case)))
        is_scored &= ~np.isin(cases.numbers, lacking)
        if not is_scored.any():
            return
        whole, pooled = self._kept.of_cases(cases.whole, self._model)
        for chunk in pooled.chunks(np.arange(len(whole))):
            outputs = {LOGITS: pooled.logits[chunk], UNKNOWN_SCORE: pooled.gate_scores[chunk]}
            yield cases.numbers[whole.firsts[chunk]], outputs


def _check_sizes(cases: Cases, model: Model) -> None:
    """Where no column names the cases, a folder of many patients' images must not pass for one."""
    grouping, largest, widest = cases.details.grouping, model.record.largest_case, int(cases.sizes.argmax())
    if (grouping and grouping.title) or cases.sizes[widest] <= (_ROOM * largest if largest else _MOST_UNNAMED):
        return
    known = f", and no case of the model's data had over {largest:,}" if largest else ""
    raise UserError(
        f"The answers are for cases, and the {cases.sizes[widest]:,} images of {cases.name_of(widest)!r} would count "
        f"as one{known}. Give a folder for each case, or a table of the images with --group-column. --no-pool-groups "
        "answers for each image alone."
    )
