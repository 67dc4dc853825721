"""The examination, from first to last. Each finding is logged as it is made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.doctor.advice import best_flags, remarks
from imgclsmob_tp.doctor.checks import TOLERANCES, Check, run_checks
from imgclsmob_tp.doctor.facts import Facts, gather_facts
from imgclsmob_tp.doctor.speed import fastest, own_images, time_loader, time_model, time_trainers, timed_model
from imgclsmob_tp.doctor.trials import Trials, TrialSettings
from imgclsmob_tp.runtime import gpu_faults
from imgclsmob_tp.runtime.logs import counted, log
from model_zoo import registry

_SHOWN_MESSAGES = 5


def examine(config: Config) -> dict[str, Any]:
    """The report. Its `faults` are empty if the machine is sound."""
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
