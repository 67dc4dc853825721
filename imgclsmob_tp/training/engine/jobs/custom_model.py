"""Training a user's own ModelDesc, which brings its graph, optimizer and rate."""

from typing import Any

import numpy as np

from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.engine.dataflows import check_fit, named_arrays
from imgclsmob_tp.training.engine.job import Job
from imgclsmob_tp.training.engine.optim.update import UpdateRule
from imgclsmob_tp.training.engine.summary import describe_images
from imgclsmob_tp.training.startup import Run


class CustomModelJob(Job):
    def __init__(self, run: Run, pieces: TensorpackPieces) -> None:
        super().__init__(run, pieces)
        self.model, read = pieces.model, run.plan.model.weights.read
        self._first_weights = read() if read else {}
        self._specs = self.model.get_input_signature()
        if self._learnt.train or self._learnt.val:
            self._check_loader_fits()

    def prepare_graph(self) -> UpdateRule:
        return UpdateRule(self._settings.clip_grad, self._settings.ema)

    def describe(self) -> dict[str, str]:
        flows = {"training": (self._flow, self._learnt.train), "validation": (self._val_flow, self._learnt.val)}
        rows = {"model": f"{type(self.model).__name__}, with its own optimizer"}
        for part, (flow, source) in flows.items():
            rows[part] = (
                f"{len(flow):,} batches of a DataFlow" if flow else describe_images(source) if source else "none"
            )
        return rows

    def _checked_arrays(self, datapoint: Any, rows: int | None = None) -> Arrays:
        arrays = named_arrays(datapoint, self._specs)
        check_fit(arrays, self._specs, "The DataFlow")
        return arrays

    def _inputs(self, loaded: Arrays) -> Arrays:
        offered = super()._inputs(loaded)
        if unknown := [spec.name for spec in self._specs if spec.name not in offered]:
            raise UserError(
                f"The loader has no input {unknown[0]!r}. Name the ModelDesc's inputs after those that it has, "
                f"{', '.join(sorted(offered))}, or give train a dataflow."
            )
        return {spec.name: offered[spec.name] for spec in self._specs}

    def _check_loader_fits(self) -> None:
        """Named targets are checked on their labels: an empty cell or a fraction fits no input of whole numbers."""
        for source in filter(None, (self._learnt.train, self._learnt.val)):
            labels = (
                source.labels_of(np.arange(len(source))) if self._targets.is_named else self._targets.no_label[None]
            )
            for size in {*self._loaded_sizes, self._info.preprocessing.size}:
                images = np.zeros((1, *size, self._info.preprocessing.channels), np.uint8)
                arrays = self._inputs({"images": images, "labels": labels})
                check_fit(arrays, self._specs, "The loader")
