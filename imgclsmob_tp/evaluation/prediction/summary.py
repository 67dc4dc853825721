"""The shares of a model's answers, and whether they or its outputs have moved since its calibration."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from imgclsmob_tp.evaluation.prediction.drift import OutputSample, has_shifted
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS
from imgclsmob_tp.runtime.logs import counted, log, printable
from model_zoo.weights.classes import readable_name

CLASS, UNKNOWN, ACCEPTED = "class", "unknown", "accepted"

_FALSE_ALARMS = 0.01  # the chance of a warning on images like those of the calibration
_MOST_CLASSES_SHOWN = 30  # of one target
_FEW_IMAGES = 100
_MOST_NAMED = 4  # in the warning


class Outcome(NamedTuple):
    """Something that can be true of an image: it has a class, it is unknown, or it is accepted."""

    kind: str
    target: str = ""
    label: str = ""

    def __str__(self) -> str:
        name = readable_name(self.label) if self.kind == CLASS else f"({self.kind})"
        return printable(f"{self.target}: {name}" if self.target else name)


def given_classes(answer: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Each target's name, and the classes that one of `predict`'s answers gives it. A number has no classes."""
    if "label" in answer:  # of a one-class model
        yield "", [] if answer[UNKNOWN] else [answer["label"]]
    for target, target_answer in answer.get("targets", {"": answer}).items():
        if "top" in target_answer:
            yield target, target_answer.get("labels", [target_answer["top"][0]["label"]])


def outcomes_of(answer: Mapping[str, Any]) -> Iterator[tuple[Outcome, bool]]:
    """The answer's classes and verdicts, and whether each is true."""
    for target, labels in given_classes(answer):
        yield from ((Outcome(CLASS, target, label), True) for label in labels)
    yield from ((Outcome(kind), answer[kind]) for kind in (UNKNOWN, ACCEPTED) if kind in answer)


class AnswerCounts:
    def __init__(self) -> None:
        self.images, self.counts = 0, Counter[Outcome]()

    def add(self, answer: Mapping[str, Any]) -> None:
        self.images += 1
        for outcome, is_true in outcomes_of(answer):
            self.counts[outcome] += is_true

    def share(self, outcome: Outcome) -> str:
        return f"{self.counts[outcome] / self.images:.1%}"

    def to_json(self) -> dict[str, Any]:
        return {"images": self.images, "counts": [[*outcome, count] for outcome, count in self.counts.items()]}

    @classmethod
    def at_calibration(cls, model: Model) -> AnswerCounts | None:
        """None if the model is not calibrated, or its file has no sound record."""
        earlier = cls()
        try:
            recorded = model.record.calibration_answers
            earlier.images = int(recorded["images"])
            earlier.counts.update({Outcome(*map(str, names)): int(count) for *names, count in recorded["counts"]})
        except (LookupError, TypeError, ValueError, OverflowError):
            return None
        is_sound = 0 < earlier.images < 2**31 and all(0 <= count <= earlier.images for count in earlier.counts.values())
        return earlier if model.info.calibration and is_sound else None


def log_summary(now: AnswerCounts, sample: OutputSample, model: Model) -> None:
    """One image needs no summary."""
    if now.images < 2:
        return
    _log_shares(now, earlier := AnswerCounts.at_calibration(model), model)
    if not earlier:
        if model.info.calibration and len(model.record.calibrated_on):
            log.info("This model does not record its shares at calibration. Calibrate it again to compare with them.")
        return
    earlier_sample = OutputSample.from_json(model.record.calibration_answers.get("sample", {}))
    if changes := changes_in_words(now, sample, earlier, earlier_sample):
        log.warning(
            "These images differ from the %s of the calibration by more than chance: %s. The model's measured error "
            "may not hold for them. Label a sample of them, and score it with eval.",
            f"{earlier.images:,}",
            "; ".join(changes),
        )
    elif (count := len(earlier_sample) or earlier.images) < _FEW_IMAGES:
        log.info(
            f"No drift shows, but the calibration had only {counted(count, 'independent image')}, too few to tell any "
            f"but a gross one. Calibrate the model on {_FEW_IMAGES} or more."
        )
    elif not len(earlier_sample):
        log.info("Only the shares are compared. To compare the features and scores too, calibrate the model again.")


def changes_in_words(
    now: AnswerCounts, sample: OutputSample, earlier: AnswerCounts, earlier_sample: OutputSample
) -> list[str]:
    """The shares and the outputs each have half of the false alarms."""
    outputs = sample.shared_with(earlier_sample)
    level = _FALSE_ALARMS / 2 if outputs else _FALSE_ALARMS
    moved = moved_outcomes(now, earlier, level)
    changes = [f"{each} is {now.share(each)} and was {earlier.share(each)}" for each in moved[:_MOST_NAMED]]
    changes += [f"{len(moved) - _MOST_NAMED:,} more shares have moved"] * (len(moved) > _MOST_NAMED)
    for name in outputs:
        is_telling = name != LOGITS or not changes  # nearly any other change moves the logits too
        if is_telling and has_shifted(name, sample, earlier_sample, level / len(outputs)):
            changes.append(sample.change_in_words(name, earlier_sample))
    return changes


def _log_shares(now: AnswerCounts, earlier: AnswerCounts | None, model: Model) -> None:
    shown, hidden = [], 0
    for target in model.targets:
        outcomes = [Outcome(CLASS, target.name, label) for label in target.classes]
        if len(outcomes) > _MOST_CLASSES_SHOWN:
            outcomes = sorted(filter(now.counts.__getitem__, outcomes), key=now.counts.__getitem__, reverse=True)
        shown += outcomes[:_MOST_CLASSES_SHOWN]
        hidden += len(outcomes[_MOST_CLASSES_SHOWN:])
    if not (shown := shown + [outcome for outcome in now.counts if outcome.kind != CLASS]):
        return
    header = [
        f"Of {now.images:,} {'cases' if model.record.pooling else 'images'}",
        "count",
        "share",
        *["at calibration"] * bool(earlier),
    ]
    rows = [
        [str(each), f"{now.counts[each]:,}", now.share(each), *([earlier.share(each)] if earlier else [])]
        for each in shown
    ]
    table = tabulate(rows, header, colalign=["left", *["right"] * (len(header) - 1)], disable_numparse=True)
    log.info("\n%s%s", table, f"\n{hidden:,} rarer classes are not shown." if hidden else "")


def moved_outcomes(now: AnswerCounts, earlier: AnswerCounts, level: float = _FALSE_ALARMS) -> list[Outcome]:
    """Those whose shares differ by more than chance: the verdicts first, and then the classes that are most sure to.

    Each kind has its own part of the false alarms, so that a thousand classes do not hide a rise in unknown images.
    """
    chances = {
        each: fisher_test(now.counts[each], now.images, earlier.counts[each], earlier.images)
        for each in dict.fromkeys([*now.counts, *earlier.counts])
        if each.kind == CLASS or (each in now.counts and each in earlier.counts)
    }
    tests = Counter(each.kind for each in chances)
    moved = [each for each, chance in chances.items() if chance < level / len(tests) / tests[each.kind]]
    return sorted(moved, key=lambda each: (each.kind == CLASS, chances[each]))


def fisher_test(count: int, total: int, other_count: int, other_total: int) -> float:
    """The p-value that two counts come from one share: twice the smaller tail of Fisher's exact test."""
    both = count + other_count
    least = max(0, both - other_total)
    steps = np.arange(least, min(both, total), dtype=np.float64)
    # From each possible count to the next, the hypergeometric probability changes by this factor.
    factors = (both - steps) * (total - steps) / ((steps + 1) * (other_total - both + steps + 1))
    logs = np.append(0, np.cumsum(np.log(factors)))
    weights = np.exp(logs - logs.max())
    return min(1.0, 2 * float(min(weights[: count - least + 1].sum(), weights[count - least :].sum()) / weights.sum()))
