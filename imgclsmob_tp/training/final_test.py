"""Scoring a finished run's best model on the test part, once."""

import json
from contextlib import suppress
from functools import cached_property

from imgclsmob_tp.data.held_out import without_trained
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.reports.printing import main_figures
from imgclsmob_tp.evaluation.scoring import score_model
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.training.startup import Run
from model_zoo.weights.source import WeightSource


class FinalTest:
    """Each host that writes a run folder scores the whole part, from the model file, as `eval --split test` does."""

    def __init__(self, run: Run) -> None:
        self._run, self._is_named = run, bool(run.plan.settings.test_data)

    def check(self) -> None:
        """Before training, refuse a --test-data that would fail after it. A part that was only found can wait."""
        if self._is_named and self._run.writes and self._source is None and not self._run.plan.settings.fake_data:
            log.warning("Without effect: --test-data, beside a DataFlow or a ModelDesc of your own.")
        elif self._is_named and self._run.writes and self._source:
            without_trained(self._source, self._run.plan.model.record.history.trained_on, is_logged=False)

    def score(self) -> None:
        run = self._run
        if not (run.writes and run.finished and run.folder.best.is_file() and self._source):
            return
        model = Model.of(WeightSource.file(run.folder.best))
        scored_with = {"epoch": model.record.epoch, "data": self._source.fingerprint()}
        with suppress(OSError, ValueError, AttributeError):
            if scored_with.items() <= json.loads(run.folder.test.read_text()).items():
                return
        if subclass := model.record.custom_methods.get("logits"):
            log.info("The test part is passed over: a model file cannot hold %s.logits.", subclass)
            return
        settings = run.plan.settings
        try:
            unseen = without_trained(self._source, model.record.history.trained_on)
            result = score_model(model, unseen.source, settings.hardware, settings.top_ks).result() | unseen.facts()
        except UserError as error:
            if self._is_named:
                raise
            log.info("The test part is passed over: %s", error)
            return
        write_text(run.folder.test, json.dumps(scored_with | result, indent=2) + "\n")
        log.info("Test %s: %s", main_figures(result, model.targets, run.plan.best.best_key), run.folder.test)

    @cached_property
    def _source(self) -> Source | None:
        data, model = self._run.plan.learnt.data, self._run.plan.model
        if data is None or not self._run.plan.is_classifier:
            return None
        test = data.open_test(model.info.classes, model.record.numbers)
        return test and model.relabelled(test, "the training data")
