"""Images of classes that a model lacks. They are left to its gate, or to the model that it is compared with."""

from typing import Any

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.labels.doubts import spelling_key
from imgclsmob_tp.data.labels.matching import class_mapping, within_classes
from imgclsmob_tp.data.source import Labels, Source
from imgclsmob_tp.data.views import Subset, View
from imgclsmob_tp.evaluation.scoring import KeptAnswers, resamples_of
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Share
from imgclsmob_tp.targets.metrics.verdicts import Unknowns, unknown_auc


def lacking_classes(images: Source, model: Model) -> np.ndarray:
    """The indices of the source's classes that have images, and that the model does not have."""
    if (counts := images.class_counts()) is None:
        return np.zeros(0, np.int64)
    if (targets := model.targets).is_named:
        named = {f"{each.name}={name}" for each in images.targets if targets.counterpart(each) for name in each.classes}
        is_lacking = np.isin(images.classes, list(named.difference(targets.strata_names)))
    else:
        is_lacking = class_mapping(images.classes, model.info.classes, model.record.numbers) < 0
    return np.flatnonzero(is_lacking & (counts > 0))


def check_spellings(images: Source, model: Model, lacking: np.ndarray) -> None:
    """Refuse a label that would count as another class only for its spelling."""
    spellings = {spelling_key(name): name for name in model.targets.strata_names}
    for name in (images.classes[index] for index in lacking):
        if spelling_key(name) in spellings:
            raise UserError(
                f"{images.name} has the label {name!r}, and {model.label} has the class "
                f"{spellings[spelling_key(name)]!r}. If they are one class, give the label the model's spelling. If "
                "not, give it a name that differs more."
            )


def under_model(images: Source, model: Model) -> tuple[Source, np.ndarray]:
    """The images that a model can be scored on, and their indices. Labels that the model lacks are dropped."""
    targets, indices = model.targets, np.arange(len(images))
    if not (targets.is_named and images.targets.is_named):
        return within_classes(images, model.info.classes, model.record.numbers)
    return View(images, Labels(targets, targets.known_labels(images.targets, images.labels_of(indices)))), indices


class UnknownClassImages:
    """The images of a source that are of a class that the model lacks, and what its gate makes of them."""

    def __init__(self, images: Source, model: Model) -> None:
        self._lacking, sets = lacking_classes(images, model), images.labels.sets
        lacked = np.bincount(sets.samples(), np.isin(sets.labels, self._lacking), len(images))
        # An image with several independent labels is only strange if the model has none of them.
        is_unknown_class = (lacked > 0) & (
            (lacked == sets.sizes()) | (not images.targets.first.are_classes_independent)
        )
        self.indices = np.flatnonzero(is_unknown_class)
        self.source = Subset(images, self.indices, f"{images.name}, of classes that the model lacks")
        self.others = Subset(images, np.flatnonzero(~is_unknown_class), images.name)
        self._model, gate = model, model.info.gate
        assert gate is not None
        self.unknowns, names = Unknowns(gate.threshold), [images.classes[index] for index in self._lacking]
        check_spellings(images, model, self._lacking)
        log.warning(
            "%s lacks the classes %s, so their %s images test its gate.%s",
            model.label,
            printable(first_few(names)),
            f"{len(self.source):,}",
            printable(did_you_mean(names[0], model.info.classes)),
        )

    def verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """After `score`: the indices of the scored images among all, and whether each was called unknown."""
        return self.indices[self.unknowns["index"]], self.unknowns.is_unknown

    def score(self, hardware: Hardware) -> dict[str, Any]:
        """For `eval --json`. Under a model of cases, `source` and `indices` are those of the cases from here on."""
        kept = KeptAnswers(len(self.source), len(self._model.info.classes))
        with Predictor(self._model, hardware).run(self.source, "scoring") as results:
            for batch, outputs in results:
                kept.add(batch.indices, outputs[LOGITS], outputs[UNKNOWN_SCORE])
        if not kept.is_scored.any():
            raise UserError(f"None of the images of {self.source.name} can be read. Mend the files, or remove them.")
        if self._model.record.pooling:
            cases, kept = kept.of_cases(self.source, self._model)
            self.source, self.indices = cases, self.indices[cases.firsts]
        for rows in kept.chunks(np.flatnonzero(kept.is_scored)):
            self.unknowns.add(Outputs(rows, kept.logits[rows], rows, kept.gate_scores[rows]))
        figures = caught_figures(self.source, self.unknowns["index"], self.unknowns.is_unknown, self._lacking)
        return figures | ({"pooled": True} if self._model.record.pooling else {})

    def auc_against(self, known: Unknowns, rows: np.ndarray, images: Source) -> dict[str, Any]:
        """After `score`. `known` has the scores of the model's own classes, which are those `rows` of all `images`."""
        places = np.concatenate([rows[known["index"]], self.indices[self.unknowns["index"]]])
        scores = np.concatenate([known["score"], self.unknowns["score"]])
        auc = unknown_auc(scores, np.arange(len(scores)) >= len(known), resamples_of(images)[places])
        return {"unknown_auc": auc.value, "unknown_auc_interval": auc.interval()}


def caught_figures(source: Source, rows: np.ndarray, is_caught: np.ndarray, lacking: np.ndarray) -> dict[str, Any]:
    """Of a source's images of the `lacking` classes, `rows` have been scored."""
    sets, size = source.labels.sets.take(rows), len(source.classes)
    samples, caught = np.bincount(sets.labels, None, size), np.bincount(sets.labels, is_caught[sets.samples()], size)
    share = Share(is_caught, resamples_of(source)[rows])
    return {
        "samples": len(rows),
        "skipped": len(source) - len(rows),
        "caught": int(is_caught.sum()),
        "caught_share": share.value,
        "caught_share_interval": share.interval(),
        "per_class": [
            {"class": source.classes[index], "samples": int(samples[index]), "caught": int(caught[index])}
            for index in lacking[np.argsort((caught / samples.clip(1))[lacking], kind="stable")]
            if samples[index]
        ],
    }
