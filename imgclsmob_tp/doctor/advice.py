"""From the findings to flags and remedies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from imgclsmob_tp.doctor.checks import Check
from imgclsmob_tp.doctor.facts import Facts
from imgclsmob_tp.doctor.speed import LoaderSpeed, ModelSpeed
from imgclsmob_tp.runtime import gpu_faults, machine

_NCCL_SHARED_BYTES = 2**30  # NVIDIA advises containers to have this much


def best_flags(facts: Facts, checks: Sequence[Check], speeds: Sequence[ModelSpeed]) -> str | None:
    """For `train`. None if no way of training is known to be right."""
    if not (timed := [each for each in speeds if each.images_per_s]):
        return None
    fastest = max(timed, key=lambda each: each.images_per_s or 0).settings
    if not facts.cards:
        return "--device cpu"
    # Of the ways to sum that were right, the first is the default.
    sums = [each.settings for each in checks if "trainer" in each.settings and each.status == "ok"]
    flags = ["--device gpu", f"--num-gpus {len(facts.cards) if sums else 1}"]
    if sums and sums[0]["trainer"] != "ps":
        flags.append("--trainer replicated --all-reduce nccl" if "all_reduce" in sums[0] else "--trainer replicated")
    if fastest["precision"] != "fp32":
        flags.append(f"--precision {fastest['precision']}")
    return " ".join([*flags, "--xla" if fastest["xla"] else "--no-xla"])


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
    demand = max(1, len(facts.cards)) * max((each.images_per_s or 0 for each in speeds), default=0)
    if demand > loader.images_per_s:
        cores = math.ceil(max(1, min(loader.workers, facts.cores)) * demand / loader.images_per_s)
        yield (
            f"The towers can take up to {demand:,.0f} images/s, and will wait for the loader. That rate needs about "
            f"{cores} cores, with -j {cores}, or images that are cheaper to read: imgclsmob-tp pack --short-side 256."
        )
