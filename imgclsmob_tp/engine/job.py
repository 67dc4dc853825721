"""A job is a ModelDesc with its data, first weights and schedule: all in which runs of different tasks differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import tensorflow as tf

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.inputs import Pass
from imgclsmob_tp.engine.optim.update import UpdateRule
from imgclsmob_tp.evaluation.scoring.loop import Batch
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.targets.scorecard import Scorecard
from model_zoo.weights.model_file import Weights


@dataclass(frozen=True)
class ValidationData:
    batches: Iterator[Batch]  # one pass after another
    length: int  # the batches of a pass on this host
    source: Source | None = None
    is_shared_out: bool = False  # if not, every host has all the batches


class Job(ABC):
    """Making one does the checks that need TensorFlow, before anything is written."""

    model: tp.ModelDesc
    dtype: tf.DType = tf.float32  # that towers compute in
    workers = 0

    @abstractmethod
    def take_first_weights(self) -> Weights:
        """For a run without a checkpoint. Variables that are not among them keep their initial values."""

    @abstractmethod
    def prepare_graph(self) -> UpdateRule:
        """Called inside the run's graph, before the model builds its part."""

    @abstractmethod
    def training_passes(self, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        """Endless. `stack` closes what they need."""

    @abstractmethod
    def validation_data(self, cluster: Cluster, stack: ExitStack) -> ValidationData | None: ...

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Lines for the summary at the start of a run."""

    def callbacks(self) -> list[tp.Callback]:
        return []

    def new_scorecard(self) -> Scorecard | None:
        """The metrics for one validation. They take the tower's class scores."""
        return None
