"""Running a model over a source, a batch at a time."""

from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.loading.loader import Batch, Loader, Request
from imgclsmob_tp.data.loading.reading import ValidationReader
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.towers import InferenceTowers
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.devices import Devices, explaining_out_of_memory
from imgclsmob_tp.runtime.logs import progress_bar
from model_zoo.folding import FoldedModel
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights

_DEFAULT_BATCH_SIZES = {"GPU": 64, "CPU": 8}  # a CPU is quickest while a layer's maps fit its cache


class Outputs(NamedTuple):
    batch: Batch  # its tag has the samples' indices
    logits: np.ndarray
    embeddings: np.ndarray


class Inference:
    def __init__(self, config: Config, origin: WeightSource, info: ModelInfo, source: Source) -> None:
        self._source, self._devices, self.traced = source, Devices.choose(config.device, config.num_gpus), trace(info)
        self._batch_size = min(config.batch_size or _DEFAULT_BATCH_SIZES[self._devices.kind], len(source))
        fixed_bytes = 4 * self.traced.params * self._devices.count
        self._devices.check_memory(self._batch_size, 8 * self.traced.largest_activation, fixed_bytes)
        self._model = FoldedModel.of(info, self.traced, starting_weights(origin, info, self.traced, seed=0))
        self._workers = machine.worker_count(config.num_data_workers) if len(source) > self._batch_size else 0

    def __str__(self) -> str:
        steps = self._model.info.preprocessing
        return f"{steps.summary()}; {self._devices}, batch {self._batch_size}, {self._workers} data workers"

    def outputs(self, activity: str) -> Generator[Outputs, None, None]:
        """In the source's order. Close the iterator to end its workers."""
        source, steps = self._source, self._model.info.preprocessing
        requests = (Request(indices, tag=indices) for indices in validation_batches(len(source), self._batch_size))
        with (
            explaining_out_of_memory(self._batch_size),
            Loader(ValidationReader(source, steps), steps.size, self._batch_size, self._workers) as loader,
            closing(InferenceTowers(self._model, self._devices)) as towers,
            progress_bar(len(source), activity, "image") as bar,
        ):
            batches = loader.load(requests)
            for group in iter(lambda: list(islice(batches, self._devices.count)), []):
                for batch, results in zip(group, towers([batch.images for batch in group]), strict=True):
                    bar.update(len(batch.labels))
                    yield Outputs(batch, *results)
