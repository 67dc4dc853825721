"""The examination, from first to last. Each finding is logged as it is made."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.config import DEFAULTS, Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.runtime import gpu_faults, machine
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.outputs import guarded
from imgclsmob_tp.tools.doctor.checks import TOLERANCES, Check, run_checks
from imgclsmob_tp.tools.doctor.facts import Facts, gather_facts
from imgclsmob_tp.tools.doctor.speed import (
    LoaderSpeed,
    ModelSpeed,
    fastest,
    own_images,
    time_loader,
    time_model,
    time_trainers,
    timed_model,
)
from imgclsmob_tp.tools.doctor.trials import Trials, TrialSettings
from model_zoo import registry

_SHOWN_MESSAGES = 5
_NCCL_SHARED_BYTES = 2**30  # NVIDIA advises containers to have this much


@guarded()
def run_doctor(config: Config | None = None) -> dict[str, Any]:
    """Check and time this machine. The report's `faults` are empty if it is sound, and `flags` are those to use."""
    config = config or Config()
    if config.model:
        registry.find(config.model)  # a wrong name is refused before the wait
    source, facts = own_images(resolve_data(config, lazy=True)), gather_facts()
    trials = Trials(compiles_ptx=any(card.needs_ptx for card in facts.cards))
    _log_facts(facts)
    if warning := gpu_faults.slow_start(len(facts.cards)):
        log.warning("%s Each check waits up to an hour for it.", warning)

    log.info("\nComparing a few training steps with the CPU's in float32.")
    checks = run_checks(facts, trials)
    _log_checks(checks)

    timed = timed_model(config.model, config.batch_size, config.input_size, facts)
    model, batch_size = timed["model"], timed["batch_size"]
    where = "one card and on all" if len(facts.cards) > 1 else "one tower"
    log.info("\nTiming %s at a batch of %d on %s, and then the loader.", model, batch_size, where)
    speeds = time_model(timed, facts, checks, trials)
    speeds += time_trainers(facts, checks, fastest(speeds), trials)
    loader = time_loader(source, config.input_size or registry.find(model).input_size, config.num_data_workers)
    rows = [(_timed_way(each.settings), each.error or f"{each.images_per_s:,.1f} images/s") for each in speeds]
    rows = rows or [("model", "not timed, since its numbers are not right")]
    workers = counted(loader.workers, "worker")
    rows.append(("loader", f"{loader.images_per_s:,.1f} images/s of {loader.data}, with {workers}"))
    log.info("%s\n", tabulate(rows, tablefmt="plain"))

    faults = [f"{each.where}, {_way(each.settings)}: {each.status}" for each in checks if each.is_fault]
    faults += [f"{model}, {_way(each.settings)}: failed" for each in speeds if each.is_fault]
    faults += [facts.why_no_gpu] if facts.has_unusable_cards and facts.why_no_gpu else []
    advice, flags = list(remarks(facts, checks, speeds, loader)), best_flags(facts, speeds)
    for line in [f"TensorFlow said: {gpu_faults.gist(each)}" for each in trials.messages[:_SHOWN_MESSAGES] if faults]:
        log.info("%s", line)
    for line in advice:
        log.info("%s", line)
    if flags:
        log.info("Train with: %s", flags)
    return {
        "ok": not faults,
        "faults": faults,
        "flags": flags,
        "advice": advice,
        "machine": asdict(facts),
        "checks": [asdict(each) for each in checks],
        "model": [asdict(each) for each in speeds],
        "loader": asdict(loader),
        "tensorflow_messages": trials.messages,
    }


def _log_facts(facts: Facts) -> None:
    shared = "none" if facts.shared_memory_bytes is None else f"{_size(facts.shared_memory_bytes)} free in /dev/shm"
    rows = [("system", facts.system), ("versions", facts.versions)]
    if facts.driver_cuda:
        rows.append(
            ("driver", f"for CUDA {facts.driver_cuda}" + (f", with cuDNN {facts.cudnn}" if facts.cudnn else ""))
        )
    rows += [
        (
            f"GPU {number}",
            "{}, compute capability {}.{}, {}".format(card.name, *card.capability, _size(card.memory_bytes)),
        )
        for number, card in enumerate(facts.cards)
    ] or [("GPUs", f"none. {facts.why_no_gpu}")]
    rows += [("cores", str(facts.cores)), ("memory", _size(facts.memory_bytes)), ("shared memory", shared)]
    log.info("%s", tabulate([*rows, *facts.environment.items()], tablefmt="plain", disable_numparse=True))


def _log_checks(checks: Sequence[Check]) -> None:
    rows = [
        (
            each.where,
            _way(each.settings),
            "" if each.difference is None else f"{each.difference:.1e}",
            f"{TOLERANCES[each.settings['precision']]:.1e}",
            each.status if each.status == "ok" else each.status.upper(),
        )
        for each in checks
    ]
    log.info("%s", tabulate(rows, ("where", "how", "difference", "allowed", ""), "plain", disable_numparse=True))
    first_with = {each.error: each for each in reversed(checks) if each.error}
    for error, each in reversed(first_with.items()):
        log.info("%s, %s: %s", each.where, _way(each.settings), error)


def _way(settings: TrialSettings) -> str:
    if "trainer" in settings:
        return f"{settings['trainer']} trainer" + (", NCCL" if "all_reduce" in settings else "")
    return settings["precision"] + (" under XLA" if settings["xla"] else "")


def _timed_way(settings: TrialSettings) -> str:
    return f"{settings['num_gpus']} GPUs, {_way(settings)}" if "trainer" in settings else _way(settings)


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"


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
