"""`auto`: search for the best model within a time, and then score it on images that have chosen nothing."""

from __future__ import annotations

import json
import secrets
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.advice import as_flags
from imgclsmob_tp.data.part_names import TEST, VAL
from imgclsmob_tp.evaluation.evaluate import evaluate
from imgclsmob_tp.evaluation.reports.printing import log_result
from imgclsmob_tp.formats.position import row_key
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import Interrupted, RunError
from imgclsmob_tp.runtime.logs import counted, each_warning_once, log, log_file, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded, write_text
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.targets.metrics.suite import result_key
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.tools.auto.bounds import Bounds, deliver
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.journal import Journal, Trial
from imgclsmob_tp.tools.auto.leaderboard import leaderboard, log_leaderboard, minutes_and_seconds
from imgclsmob_tp.tools.auto.search import Search
from imgclsmob_tp.tools.auto.task import Task
from imgclsmob_tp.tools.auto.trials import Trials
from imgclsmob_tp.tools.export.export import check_outputs

_REPORT = "report.html"
_EARLY = 0.75  # a search that ends within this share of its time says why


@guarded()
def auto(config: Config, format: str | None = None, output: File | None = None) -> dict[str, Any]:
    """Find the best model within `config.minutes`. Gives what `probe` gives, `seconds`, `command` and `leaderboard`.

    With `format` or a bound, it also exports the model to `output`, and the figures are the export's.
    """
    bounds = Bounds.of(config, format, output)
    if bounds.format and bounds.output:
        check_outputs(bounds.format, bounds.output, None)
    with log_file() as start_log, each_warning_once():
        task = Task(config, bounds.may_start_with)
        identity = task.identity(bounds.format.name if bounds.format else None)
        folder = RunFolder(config.save_dir or Path("runs") / f"auto-{identity[:8]}")
        with folder.locked(secrets.token_hex(8)):
            journal = Journal(folder, identity, task.elapsed)
            declare_output("--save-dir", folder.path / _REPORT)
            if bounds.format and bounds.output != (own := folder.path / bounds.file_name):
                check_outputs(bounds.format, own, None)
            task.probe.describe_data()
            journal.save()
            start_log(folder.path / "train.log")
            trials = Trials(task, journal, bounds)
            search = Search(task, journal, bounds, trials)
            try:
                _announce(journal, config.minutes)
                search.run()
                return _conclude(task, journal, bounds, trials, search)
            except (KeyboardInterrupt, Interrupted):
                if best := journal.best:
                    log.info("The best model so far is in %s: %s.", folder.path, best.candidate.name)
                log.info("The same command continues the search.")
                raise
            finally:
                journal.save()
                trials.tidy()


def _announce(journal: Journal, minutes: float) -> None:
    path, budget = journal.folder.path, counted(minutes, "minute")
    if journal.trials:
        spent = minutes_and_seconds(journal.seconds).strip()
        log.info("\nThe search in %s continues after %s of its %s.", path, spent, budget)
    else:
        log.info("\nSearching for up to %s. %s has the best model so far, so Ctrl-C loses none.", budget, path)


def _conclude(task: Task, journal: Journal, bounds: Bounds, trials: Trials, search: Search) -> dict[str, Any]:
    best, folder, config = journal.best, journal.folder, task.config
    assert best is not None
    if bounds.format and not best.export and not trials.export(best, folder.best):
        raise RunError(f"The model in {folder.path} fails the check of a {bounds.format.name} export. Try another.")
    if bounds.output and bounds.output.resolve() != (own := folder.path / bounds.file_name).resolve():
        deliver(own, bounds.output)
    if not journal.result:
        log.info("%s  Scoring the winner.", minutes_and_seconds(journal.seconds))
        if trials.has_spent_finals:
            log.info("%7sThe %s validation images that chose it count as learnt from.", "", f"{len(task.finals):,}")
        journal.result = _scored(task, folder, bounds, trials, search.costs.scored_images(best.candidate))
    rows, command = leaderboard(journal), _command(best, task, bounds, trials, folder)
    log_leaderboard(rows)
    if journal.seconds < _EARLY * 60 * config.minutes:
        log.info("The search has stopped early, as no further candidate that there is time for is likely to win.")
    part = "test" if task.reported_part == TEST else "validation"
    log.info("\nThese are the %s's figures on %s images that have chosen nothing:", _noun(bounds), part)
    log_result(journal.result, config.top_ks, task.probe.model.targets)
    log.info("\nThis makes the same model again, before its calibration:\n  %s\n", printable(command))
    result = journal.result | {"folder": str(folder.path), **best.fit}
    if best.export:
        path = bounds.output_in(folder.path)
        result["export"] = {"output": str(path), "format": bounds.format and bounds.format.name, **best.export}
        size, latency = best.export["megabytes"], best.export["milliseconds"]
        log.info("The export is %s. It has %.1f MB, and one image takes %.2g ms on this CPU.", path, size, latency)
    log.info("The model is in %s, with its %s. Give that as --resume to predict, eval or serve.", folder.path, _REPORT)
    return result | {"seconds": round(journal.seconds, 1), "command": command, "leaderboard": rows}


def _noun(bounds: Bounds) -> str:
    return "export" if bounds.format else "model"


def _scored(task: Task, folder: RunFolder, bounds: Bounds, trials: Trials, most: int) -> dict[str, Any]:
    """Fill the run folder with the model's figures. Gives those that are reported, which are of any export."""
    shipped = folder.path / bounds.file_name if bounds.format else folder.best
    reported = shipped if bounds.format and bounds.format.recognises(shipped) else folder.best
    results = {}
    for file, part in dict.fromkeys(
        [(folder.best, VAL), (folder.best, task.reported_part), (reported, task.reported_part)]
    ):
        settings: dict[str, Any] = task.for_trained_model("eval") | {"resume": file, "split": part, "val_samples": most}
        page = folder.path / _REPORT if (file, part) == (reported, task.reported_part) else None
        results[file, part] = trials.as_step(evaluate, Config(**settings), report=page)
    if (count := len(task.probe.parts[task.reported_part])) > most:
        log.info("To keep to the time, %s of the %s held-out images are scored. eval scores all.", most, count)
    if test := results.get((folder.best, TEST)):
        write_text(folder.test, json.dumps(test, indent=2) + "\n")
    if not task.probe.has_one_class:
        _record_validation(folder, trials, results[folder.best, VAL], task.config.top_ks)
    return dict(results[reported, task.reported_part])


def _record_validation(folder: RunFolder, trials: Trials, result: dict[str, Any], top_ks: tuple[int, ...]) -> None:
    """As the last epoch's figures, in the model and in metrics.jsonl."""
    model: Model = trials.best_model()
    figures = {}
    for name in Scorecard.of(model.info, result["samples"], top_ks).names:
        target, _, figure = name.rpartition("/")
        figures[row_key(name)] = (result["targets"][target] if target else result).get(result_key(figure))
    *earlier, last = folder.read_metrics()
    last |= figures | {"val_samples": result["samples"], "val_skipped": result["skipped"]}
    trials.write_model(model.with_record(figures=figures))
    write_text(folder.metrics, "".join(json.dumps(row) + "\n" for row in (*earlier, last)))


def _command(best: Trial, task: Task, bounds: Bounds, trials: Trials, folder: RunFolder) -> str:
    """The plain commands that make the winner, in a folder beside its own."""
    again = Path(f"{folder.path}-again")

    def line(command: str, settings: dict[str, Any]) -> str:
        return f"imgclsmob-tp {command} {as_flags(settings)}"

    def probe(candidate: Candidate, path: Path) -> str:
        return line("probe", task.settings("probe", candidate) | {"use_pretrained": None, "save_dir": str(path)})

    lines = [probe(best.candidate, again)]
    if tuning := best.candidate.tuning:
        recipe, settings = trials.training_settings(best.candidate, lambda _: again / "teacher")
        lines = [probe(tuning.teacher, again / "teacher")] if tuning.teacher else []
        lines.append(line("train", {"config": recipe} | settings | {"save_dir": str(again)}))
    if bounds.format and best.export:
        options = {"format": bounds.format.name, "quantize": best.export["quantize"]}
        options["output"] = str(again / bounds.file_name)
        lines.append(line("export", {"resume": str(again)} | task.for_trained_model("export") | options))
    return " && ".join(lines)
