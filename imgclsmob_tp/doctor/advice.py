"""From the findings to flags and remedies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from imgclsmob_tp.config import DEFAULTS
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.doctor.checks import Check
from imgclsmob_tp.doctor.facts import Facts
from imgclsmob_tp.doctor.speed import LoaderSpeed, ModelSpeed, fastest
from imgclsmob_tp.runtime import gpu_faults, machine

_NCCL_SHARED_BYTES = 2**30  # NVIDIA advises containers to have this much


def best_flags(facts: Facts, speeds: Sequence[ModelSpeed]) -> str | None:
    """For `train`. Only ways that were right have been timed, and this is None if there was no such way."""
    if (best := fastest(speeds)) is None:
        return None
    if not facts.cards:
        return "--device cpu"
    settings = best.settings
    flags = ["--device gpu", f"--num-gpus {settings.get('num_gpus', 1)}"]
    for name in ("trainer", "all_reduce", "precision"):
        if settings.get(name, DEFAULTS[name]) != DEFAULTS[name]:
            flags.append(f"{flag(name)} {settings[name]}")
    return " ".join([*flags, "--xla" if settings["xla"] else "--no-xla"])


def remarks(facts: Facts, checks: Sequence[Check], speeds: Sequence[ModelSpeed], loader: LoaderSpeed) -> Iterator[str]:
    if facts.cards:
        yield from filter(None, [gpu_faults.old_cudnn(), machine.too_few_cores(len(facts.cards))])
    on_one = [each for each in checks if each.where.startswith("GPU")]
    faulty = dict.fromkeys(each.where for each in on_one if each.is_fault)
    if 0 < len(faulty) < len(facts.cards):
        yield f"The other cards are sound, so leave {' and '.join(faulty)} out of CUDA_VISIBLE_DEVICES."
    if any(each.is_nccl and each.status == "ok" for each in checks):
        yield "NCCL sums rightly here, so --trainer replicated and several hosts can take --all-reduce nccl."
    if len(facts.cards) > 1 and (facts.shared_memory_bytes or 0) < _NCCL_SHARED_BYTES:
        yield "/dev/shm is small. The loader does not use it, but NCCL does: start the container with --shm-size 1g."
    demand = max((each.images_per_s or 0 for each in speeds), default=0)
    if demand > loader.images_per_s:
        cores = math.ceil(max(1, min(loader.workers, facts.cores)) * demand / loader.images_per_s)
        yield (
            f"The towers can take up to {demand:,.0f} images/s, and will wait for the loader. That rate needs about "
            f"{cores} cores, with -j {cores}, or images that are cheaper to read: imgclsmob-tp pack --short-side 256."
        )
