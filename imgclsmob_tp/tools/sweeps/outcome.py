"""How a sweep ends: its table, and its winner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imgclsmob_tp.config.files import settings_text
from imgclsmob_tp.evaluation.reports.run_table import Experiment, RunTable, title_of_best
from imgclsmob_tp.evaluation.reports.runs_page import RunList
from imgclsmob_tp.evaluation.run_summary import FINISHED
from imgclsmob_tp.formats.run_folder import record_winner
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.tools.sweeps.space import Space, Values, in_words
from imgclsmob_tp.tools.sweeps.trials import Trials
from imgclsmob_tp.training.request import with_absolute_paths

_OF_THIS_SWEEP = ("save_dir", "allow_changes")


@dataclass(frozen=True)
class SweepResult:
    """`winner` has its `values`, `folders`, `config` file, `best_metric`, and the mean `val` and `test` figures."""

    folder: Path
    winner: dict[str, Any] | None
    runs: RunList = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "winner": self.winner, "runs": self.runs}

    def _repr_html_(self) -> str:
        return self.runs._repr_html_()


def conclude(space: Space, trials: Trials, candidates: Sequence[Values]) -> SweepResult:
    running = trials.folder.busy_trials()
    experiments = [
        Experiment([run for values in space.runs_of(candidate) if (run := trials.summary(values))])
        for candidate in candidates
    ]
    # With the test figures in view, people would choose by them.
    table = RunTable([run for each in experiments for run in each.runs], with_test=False)
    if table.runs:
        log.info("\n%s\n", table)
    repeats = len(space.runs_of({}))
    whole = [
        (candidate, each)
        for candidate, each in zip(candidates, experiments, strict=True)
        if sum(run.status == FINISHED and bool(run.best) for run in each.runs) == repeats
        and trials.errors.keys().isdisjoint(map(in_words, space.runs_of(candidate)))
    ]
    if running:
        log.info("Other workers still have %d of the trials. The last of them to end names the winner.", running)
    if running or not whole:
        return SweepResult(trials.folder.path, None, RunList(table))
    key = str(whole[0][1].runs[0].position.best_key)
    candidate, best = min(whole, key=lambda pair: pair[1].rank(key))
    _write_config(trials, space.runs_of(candidate)[0])
    record_winner(trials.folder.path, (run.folder.path for run in best.runs))
    _log_winner(candidate, best, key, len(candidates), trials.folder.winner)
    if repeats > 1:
        log.info("eval and predict take the ensemble of its %d runs as --resume %s.", repeats, trials.folder.path)
    winner = {
        "values": candidate,
        "folders": [str(run.folder.path) for run in best.runs],
        "config": str(trials.folder.winner),
        "best_metric": key,
        "val": best.figure(key)[0],
        "test": best.figure(f"test_{key}")[0],
    }
    return SweepResult(trials.folder.path, winner, RunList(table))


def _write_config(trials: Trials, values: Values) -> None:
    asked = {name: value for name, value in trials.request(values).given().items() if name not in _OF_THIS_SWEEP}
    write_text(trials.folder.winner, settings_text(with_absolute_paths(asked)))


def _log_winner(candidate: Values, best: Experiment, key: str, rivals: int, config: Path) -> None:
    title, name = title_of_best(best.runs[0]), printable(in_words(candidate))
    opening = f"The winner is {name}, with" if name else "The sweep's one candidate has"
    log.info("%s a validation %s of %s.", opening, title, best.shown_figure(key))
    settings = "".join(f"  {line}\n" for line in config.read_text(encoding="utf-8").splitlines())
    log.info("Its settings are in %s, for train --config:\n%s", config, settings)
    if best.figure(f"test_{key}")[0] is not None:
        log.info("Its test %s is %s. Report that one: it chose nothing.", title, best.shown_figure(f"test_{key}"))
    else:
        chosen = f"the best of {rivals} candidates, and its best epoch" if rivals > 1 else "the best epoch"
        log.info("That figure is optimistic, since the same images chose %s. For a fair one, give --test-data.", chosen)
