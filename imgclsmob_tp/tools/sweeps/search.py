"""A search by Optuna, whose journal in the sweep's folder is shared by all workers.

One of its trials is a candidate, with all its seeds and folds. Its value is their mean best figure, negated where
higher is better. A worker holds a lock on its trial, so an unfinished trial without one is a killed worker's.
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.storages.journal._file import BaseJournalFileLock
from optuna.trial import TrialState

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.evaluation.run_summary import FINISHED, RunSummary
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import drop_unfinished_line
from imgclsmob_tp.tools.sweeps.space import Range, Space, Values
from imgclsmob_tp.tools.sweeps.sweep_folder import SweepFolder
from imgclsmob_tp.tools.sweeps.trials import Trials

_STUDY = "sweep"
_RANDOM_TRIALS = 5  # before the sampler starts to follow the results
_UNPRUNED_TRIALS = 3  # a median of fewer says little
_UNPRUNED_SHARE = 1 / 3  # of a run's epochs: a high rate starts badly, and often ends best
_STEPS_PER_RUN = 1_000_000  # keeps the epochs of a candidate's runs apart


class _JournalLock(BaseJournalFileLock):
    """Optuna's own lock is a link that outlives a killed worker. The kernel frees this one at once."""

    def __init__(self, folder: SweepFolder) -> None:
        self._folder, self._held = folder, ExitStack()

    def acquire(self) -> bool:
        self._held.enter_context(self._folder.claimed("journal", wait=True))
        drop_unfinished_line(self._folder.journal)  # it would spoil the next line
        return True

    def release(self) -> None:
        self._held.close()


class Search:
    def __init__(self, space: Space, trials: Trials, count: int) -> None:
        self._space, self._trials, self._count, self._folder = space, trials, count, trials.folder
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with self._folder.alone():
            self._storage = JournalStorage(JournalFileBackend(str(self._folder.journal), _JournalLock(self._folder)))
            self._study = optuna.create_study(storage=self._storage, study_name=_STUDY, load_if_exists=True)

    def candidates(self) -> list[Values]:
        """All that any worker has tried."""
        tried = [each.user_attrs["values"] for each in self._counted() if "values" in each.user_attrs]
        return list({tuple(values.items()): values for values in tried}.values())

    def pruned(self) -> int:
        return sum(each.state == TrialState.PRUNED for each in self._counted())

    def run(self) -> None:
        for each in self._counted():
            for values in self._space.runs_of(each.user_attrs["values"]) if each.state == TrialState.COMPLETE else ():
                with self._folder.claimed(self._folder.run(values).path.name) as is_ours:
                    if is_ours and (summary := self._trials.summary(values)) and summary.status == FINISHED:
                        self._trials.run(values, self._title(each.number))
        while True:
            with ExitStack() as claim:
                if (trial := self._take_trial(claim)) is None:
                    return
                self._run_trial(trial)

    def _counted(self) -> list[optuna.trial.FrozenTrial]:
        """A trial that was refused before the sweep had begun uses up none of --trials."""
        return [each for each in self._study.get_trials(deepcopy=False) if not each.user_attrs.get("refused")]

    def _title(self, number: int) -> str:
        return f"Trial {sum(each.number <= number for each in self._counted())} of {self._count}"

    def _take_trial(self, claim: ExitStack) -> optuna.Trial | None:
        """A killed worker's, or else a new one."""
        with self._folder.alone():
            for each in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                is_ours = claim.enter_context(self._folder.claimed(f"trial-{each.number}"))
                # Its worker may have ended it between the listing and the claim.
                if is_ours and self._study.get_trials(deepcopy=False)[each.number].state == TrialState.RUNNING:
                    return self._open_trial(each.number)
            if len(self._counted()) >= self._count:
                return None
            number = self._study.ask().number
            claim.enter_context(self._folder.claimed(f"trial-{number}"))
            return self._open_trial(number)

    def _open_trial(self, number: int) -> optuna.Trial:
        # Seeded by the trial's number, so that a search that was killed draws what an unbroken one does.
        seed = (self._trials.request({}).seed + number) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS)
        study = optuna.load_study(study_name=_STUDY, storage=self._storage, sampler=sampler, pruner=pruner)
        study_id = self._storage.get_study_id_from_name(_STUDY)
        trial = optuna.Trial(study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))
        trial.set_user_attr("values", {name: _suggest(trial, name, each) for name, each in self._space.tuned.items()})
        return trial

    def _run_trial(self, trial: optuna.Trial) -> None:
        title, done = self._title(trial.number), list[float]()
        for values in self._space.runs_of(trial.user_attrs["values"]):

            def is_poor(values: Values = values) -> bool:
                return self._is_poor(trial, done, self._trials.summary(values))

            try:
                with self._folder.claimed(self._folder.run(values).path.name, wait=True):
                    if not is_poor():  # a kill may have come between a verdict and its record
                        self._trials.run(values, title, is_poor)
            except (UserError, RunError):
                if self._folder.has_begun():  # its data has changed, and it is taken up again once that is settled
                    raise
                trial.set_user_attr("refused", True)
                self._study.tell(trial.number, state=TrialState.FAIL)
                raise
            summary = self._trials.summary(values)
            if summary and summary.has_diverged:
                self._study.tell(trial.number, math.inf)  # the sampler would learn nothing from a failure
                return
            if is_poor():
                log.info("%s is pruned: it is behind the median of the earlier ones.", title)
                self._study.tell(trial.number, state=TrialState.PRUNED)
                return
            if not summary or summary.status != FINISHED:
                self._study.tell(trial.number, state=TrialState.FAIL)
                return
            done.append(_value(summary))
        self._study.tell(trial.number, fmean(done))

    def _is_poor(self, trial: optuna.Trial, done: list[float], run: RunSummary | None) -> bool:
        """Report the candidate's figure so far. `done` has those of its earlier seeds and folds."""
        if not run or not run.best:
            return False
        epoch = run.position.closed_epochs
        step = len(done) * _STEPS_PER_RUN + epoch
        reported = self._study.get_trials(deepcopy=False)[trial.number].intermediate_values
        if step not in reported:
            trial.report(fmean([*done, _value(run)]), step)
        is_last = run.is_whole
        if is_last and len(done) + 1 == len(self._space.runs_of({})):
            return False  # there is nothing left to save
        is_stale = step < max(reported, default=0)  # a resumed trial goes through its finished runs again
        return not is_stale and epoch >= _UNPRUNED_SHARE * run.settings["num_epochs"] and trial.should_prune()


def _value(run: RunSummary) -> float:
    key = run.position.best_key
    return (run.best[key] if run.position.best_is_lowest else -run.best[key]) if run.best and key else math.inf


def _suggest(trial: optuna.Trial, name: str, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, values)
    if SETTINGS[name].kind is int:
        return trial.suggest_int(name, int(values.low), int(values.high), log=values.is_log)
    drawn = trial.suggest_float(name, values.low, values.high, log=values.is_log)
    # People read and retype these, so keep only the digits that tell a few hundred places in the range apart.
    scale = drawn * min(1, math.log(values.high / values.low)) if values.is_log else values.high - values.low
    return min(max(round(drawn, 2 - math.floor(math.log10(scale))), values.low), values.high)
