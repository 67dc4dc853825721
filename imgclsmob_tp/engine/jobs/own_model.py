"""Training a user's own ModelDesc, which brings its graph, optimizer and rate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from imgclsmob_tp.engine.dataflows import check_fit, named_arrays
from imgclsmob_tp.engine.inputs import Arrays, Pass
from imgclsmob_tp.engine.job import Job, ValidationData
from imgclsmob_tp.engine.optim.update import UpdateRule
from imgclsmob_tp.engine.own_pieces import OwnPieces
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.run import Run
from model_zoo.weights.model_file import Weights, read_weights


class OwnModelJob(Job):
    def __init__(self, run: Run, pieces: OwnPieces) -> None:
        assert pieces.dataflow is not None
        self.model, self._flow, self._val_flow = pieces.model, pieces.dataflow, pieces.val_dataflow
        self._lanes, settings = run.plan.lanes, run.plan.settings
        self._rule = UpdateRule(settings.clip_grad, settings.ema)
        has_file = settings.resume and not run.checkpoint
        self._first_weights = read_weights(Path(settings.resume or "").expanduser()) if has_file else {}

    def take_first_weights(self) -> Weights:
        weights, self._first_weights = self._first_weights, {}
        return weights

    def prepare_graph(self) -> UpdateRule:
        self._specs = self.model.get_input_signature()
        return self._rule

    def training_passes(self, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        return self._flow.training_passes(self._lanes, first_step, self._arrays)

    def validation_data(self, cluster: Cluster, stack: ExitStack) -> ValidationData | None:
        flow = self._val_flow
        return ValidationData(flow.validation_batches(self._arrays), len(flow)) if flow else None

    def describe(self) -> dict[str, str]:
        return {
            "model": f"{type(self.model).__name__}, with its own optimizer",
            "training": f"{len(self._flow):,} batches of a DataFlow",
            "validation": f"{len(self._val_flow):,} batches of a DataFlow" if self._val_flow else "none",
        }

    def _arrays(self, datapoint: Any) -> Arrays:
        arrays = named_arrays(datapoint, self._specs)
        check_fit(arrays, self._specs)
        return arrays
