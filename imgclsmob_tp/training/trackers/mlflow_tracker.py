"""MLflow, wherever its own variables point. The store itself says what it has, so nothing is logged twice."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

from imgclsmob_tp.evaluation.run_summary import FAILED, FINISHED, STOPPED
from imgclsmob_tp.formats.position import Row
from imgclsmob_tp.training.trackers.base import PROJECT, TrackedRun, Tracker, numbers_in

_KEY_TAG, _FINAL_TAG = "imgclsmob_tp.run", "imgclsmob_tp.final_epoch"
_STATUSES = {FINISHED: "FINISHED", FAILED: "FAILED", STOPPED: "KILLED"}


class MlflowTracker(Tracker):
    def __init__(self, run: TrackedRun) -> None:
        # Its client would retry for minutes before it reports a server that is down. The next epoch retries anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self._client, self._files = MlflowClient(), run.files
        experiment = self._experiment()
        found = self._client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{run.key}'")
        tags = {_KEY_TAG: run.key, "imgclsmob_tp.folder": str(run.folder.path.absolute())}
        own = found[0] if found else self._client.create_run(experiment, tags=tags, run_name=run.folder.path.name)
        self._id, self._final_epoch, self._epoch = own.info.run_id, own.data.tags.get(_FINAL_TAG), 0
        self._steps = {
            key: {point.step for point in self._client.get_metric_history(self._id, key)} for key in own.data.metrics
        }
        known, texts = own.data.params, {name: str(value) for name, value in run.settings.items()}
        self._client.log_batch(
            self._id,
            params=[Param(name, text) for name, text in texts.items() if name not in known],
            # A parameter can never change there, and a resumed run's settings can.
            tags=[RunTag(f"changed.{name}", text) for name, text in texts.items() if known.get(name, text) != text],
        )
        if found:
            self._client.update_run(self._id, "RUNNING")

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        if not self._client.get_experiment_by_name(name := name or PROJECT):
            with suppress(MlflowException):  # another worker may have made it meanwhile
                return str(self._client.create_experiment(name))
        if not (experiment := self._client.get_experiment_by_name(name)):
            raise MlflowException(f"The experiment {name} cannot be created.")
        return str(experiment.experiment_id)

    def send(self, rows: Sequence[Row]) -> None:
        self._log([(key, value, row["epoch"]) for row in rows for key, value in numbers_in(row).items()])
        self._epoch = rows[-1]["epoch"] if rows else 0

    def end(self, status: str, figures: dict[str, float]) -> None:
        self._log([(key, value, self._epoch) for key, value in figures.items()])
        if status == FINISHED and self._final_epoch != str(self._epoch):
            for path in self._files():
                self._client.log_artifact(self._id, str(path))
            self._client.set_tag(self._id, _FINAL_TAG, str(self._epoch))
        self._client.set_terminated(self._id, _STATUSES[status])

    def _log(self, points: list[tuple[str, float, int]]) -> None:
        now = int(1000 * time.time())
        named = ((re.sub(r"[^\w.-]", "_", key), value, step) for key, value, step in points)
        new = [Metric(key, value, now, step) for key, value, step in named if step not in self._steps.get(key, ())]
        if new:
            self._client.log_batch(self._id, new, synchronous=True)
        for point in new:
            self._steps.setdefault(point.key, set()).add(point.step)
