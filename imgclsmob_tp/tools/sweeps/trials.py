"""One trial of a sweep: an ordinary run, in a folder named for its values."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.merging import merged, over_file, over_record
from imgclsmob_tp.evaluation.run_summary import FINISHED, RunSummary
from imgclsmob_tp.formats.run_folder import ModelCopies
from imgclsmob_tp.runtime.errors import Diverged, RunError, UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import set_aside
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.tools.sweeps.space import Values, in_words
from imgclsmob_tp.tools.sweeps.sweep_folder import SweepFolder
from imgclsmob_tp.training.startup import OtherInputs, OtherSettings
from imgclsmob_tp.training.train import train


def request_with(given: Values, file: Path | None, values: Values) -> Config:
    """What `train` would make of those flags. A recipe may depend on a value, such as the rate or the model."""
    return over_file(Config, file, merged(given, values), "train")


@dataclass
class Trials:
    given: Values
    file: Path | None  # --config
    folder: SweepFolder
    seed: int  # for all trials, if none is given: they are to differ in their values alone
    kept: Values  # what the sweep began with, where a recipe or a default has changed since
    errors: dict[str, str] = field(default_factory=dict)  # by trial; a divergence is a result, and not among these

    def request(self, values: Values) -> Config:
        config = over_record(request_with(self.given, self.file, values), self.kept)
        return replace(config, seed=self.seed) if config.seed < 0 else config

    def summary(self, values: Values) -> RunSummary | None:
        run = self.folder.run(values)
        return RunSummary.read(run.path) if run.config.exists() else None

    def has_diverged(self, values: Values) -> bool:
        summary = self.summary(values)
        return bool(summary and summary.has_diverged)

    def run(self, values: Values, title: str, is_poor: Callable[[], bool] | None = None) -> None:
        """Start or continue it. `is_poor` is asked after each epoch, and stops it."""
        title, summary = f"{title} ({printable(in_words(values))})", self.summary(values)
        if summary and summary.has_diverged and not self.request(values).allow_changes:
            log.info("%s has diverged before.", title)
            return
        # A finished run is still opened, to check its data and to catch up on its test part and tracker.
        is_done = bool(summary and summary.status == FINISHED and not self.request(values).allow_changes)
        log.info("%s is finished." if is_done else "\n%s", title)
        try:
            self._train(self._in_own_folders(values), is_done, is_poor)
        except OtherInputs as error:
            raise UserError(
                f"{self.folder.path} holds runs on other data or weights, which cannot be compared with new ones: "
                f"{error.changes}. Give another --save-dir, or --allow-changes to train those runs again."
            ) from None
        except Diverged as error:
            log.warning("%s: %s The sweep goes on.", title, error.symptom)
        except (UserError, RunError) as error:
            if not self.folder.has_begun():  # then the fault is likely that of all trials
                raise
            self.errors[in_words(values)] = str(error)
            log.warning("%s failed: %s The sweep goes on.", title, error)

    def _train(self, config: Config, is_done: bool, is_poor: Callable[[], bool] | None) -> None:
        """Under --allow-changes a run goes on with other settings, but starts afresh on other data."""

        def start(allow_changes: bool = False) -> None:
            callbacks = [_stopping(is_poor)] if is_poor and not is_done else []
            with _only_warnings() if is_done else nullcontext():
                train(replace(config, allow_changes=allow_changes), callbacks=callbacks)

        try:
            start()
        except OtherSettings as change:
            if not config.allow_changes:
                raise
            if isinstance(change, OtherInputs):
                kept = set_aside(Path(str(config.save_dir)), self.folder.outdated)
                log.info("Its run had other data or weights, so it is trained again. That run is now %s.", kept)
            start(allow_changes=not isinstance(change, OtherInputs))

    def _in_own_folders(self, values: Values) -> Config:
        config, path = self.request(values), self.folder.run(values).path
        config = replace(config, save_dir=str(path))
        if final := ModelCopies.of(config).final_file:
            config = replace(config, final_dir=str(final.parent / path.name / final.name))
        if config.tensorboard_dir:
            config = replace(config, tensorboard_dir=str(Path(config.tensorboard_dir) / path.name))
        return config


def _stopping(is_poor: Callable[[], bool]) -> object:
    load_tensorflow()
    from imgclsmob_tp.training.engine.callbacks.stopping import StopWhen

    return StopWhen(is_poor)


@contextmanager
def _only_warnings() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
