"""A few training steps on each card, and on all of them, against the same steps on the CPU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.runtime import cuda
from imgclsmob_tp.tools.doctor.facts import Facts
from imgclsmob_tp.tools.doctor.trials import Outcome, Series, Trials, TrialSettings

TOLERANCES = {"fp32": 0.002, "fp16": 0.03, "bf16": 0.15}  # of the relative difference

_REFERENCE = {"device": "cpu", "precision": "fp32", "xla": False}
_FIGURES = ("losses", "weights", "statistics")
_FIRST_WITH_BF16 = 8  # compute capability
_CPU_TOWERS = 2
_PROCESS_BYTES = 4 * 2**30  # of the host's memory, with CUDA's libraries


@dataclass(frozen=True)
class Check:
    where: str
    settings: TrialSettings
    status: str  # "ok"; "wrong"; or "failed", if it gave no number
    difference: float | None
    error: str | None

    @property
    def is_nccl(self) -> bool:
        return self.settings.get("all_reduce") == "nccl"

    @property
    def is_fault(self) -> bool:
        """A run does without NCCL unless it is asked for."""
        return self.status == "wrong" or (self.status == "failed" and not self.is_nccl)


def run_checks(facts: Facts, trials: Trials) -> list[Check]:
    names = cuda.visible_names(len(facts.cards))
    towers = len(names) or _CPU_TOWERS
    references = [_REFERENCE, _REFERENCE | {"accum_steps": towers}][: min(towers, 2)]
    places = {
        f"GPU {number}": Series([name], _precisions("gpu", card.capability[0] >= _FIRST_WITH_BF16))
        for number, (name, card) in enumerate(zip(names, facts.cards, strict=True))
    }
    if not names:
        places["CPU"] = Series([], _precisions("cpu", has_bf16=True)[1:])
    at_once = max(1, min(facts.cores, facts.memory_bytes // _PROCESS_BYTES))
    expected, *found = trials.run([Series([], references), *places.values()], at_once)
    if towers > 1:  # afterwards, since a card may admit only one process
        places[f"{towers} {'GPUs' if names else 'CPU towers'}"] = together = Series(
            names, _trainers(towers, bool(names))
        )
        found += trials.run([together])
    checks = [Check("CPU", _REFERENCE, "failed", None, each["error"]) for each in expected if "error" in each][:1]
    return checks or [
        judge(where, settings, outcome, expected["trainer" in settings])
        for (where, series), outcomes in zip(places.items(), found, strict=True)
        for settings, outcome in zip(series.trials, outcomes, strict=True)
    ]


def judge(where: str, settings: TrialSettings, found: Outcome, expected: Outcome) -> Check:
    if "error" in found:
        return Check(where, settings, "wrong" if found.get("is_wrong") else "failed", None, found["error"])
    # A loss that is not finite comes as None, and so becomes NaN.
    apart = [
        np.linalg.norm(np.array(found[name], float) - expected[name]) / np.linalg.norm(expected[name])
        for name in _FIGURES
    ]
    if not np.isfinite(apart).all():
        return Check(where, settings, "wrong", None, "Its numbers are not finite.")
    difference = float(max(apart))
    return Check(
        where, settings, "ok" if difference <= TOLERANCES[settings["precision"]] else "wrong", difference, None
    )


def _precisions(device: str, has_bf16: bool) -> list[TrialSettings]:
    names = [name for name in TOLERANCES if has_bf16 or name != "bf16"]
    return [{"device": device, "precision": name, "xla": xla} for xla in (False, True) for name in names]


def _trainers(towers: int, on_gpu: bool) -> list[TrialSettings]:
    """NCCL is last, since it may hang."""
    common = _REFERENCE | {"device": "gpu" if on_gpu else "cpu", "num_gpus": towers}
    trials = [common | {"trainer": "ps"}, common | {"trainer": "replicated"}]
    return [*trials, trials[-1] | {"all_reduce": "nccl"}] if on_gpu else trials
