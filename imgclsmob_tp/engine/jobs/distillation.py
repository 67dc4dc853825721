"""Training a network of the zoo under a teacher."""

from __future__ import annotations

from imgclsmob_tp.data.concatenation import PartlyLabelled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.jobs.classifier import ClassifierJob
from imgclsmob_tp.engine.own_pieces import OwnPieces
from imgclsmob_tp.engine.tasks.distillation import Distillation, Teacher
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.targets.targets import Targets
from model_zoo.folding import FoldedModel
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights


class DistillationJob(ClassifierJob):
    def __init__(self, run: Run, pieces: OwnPieces, devices: Devices) -> None:
        if pieces.model:
            raise UserError("teacher brings its own ModelDesc. Leave out either it or your model.")
        super().__init__(run, pieces, devices)
        assert self._task.teacher is not None
        self._teaching, student = self._task.teacher, self._task.info
        folded = [(_folded(weights), mapping) for weights, mapping in self._teaching.members]
        self._teacher = Teacher(folded, Targets.of(student))
        heights, widths = zip(*(model.info.preprocessing.size for model, _ in folded), strict=True)
        (height, width), self._largest = student.preprocessing.size, (max(heights), max(widths))
        size = max(height, *heights), max(width, *widths)
        # Where a DataFlow or --train-sizes sets the size, the teacher gets the student's pixels, resized.
        loaded_size = size if size != (height, width) and self._network.has_one_size and not self._flow else None
        if loaded_size:
            self._load_at(loaded_size)
        self.model = Distillation(self._teacher, loaded_size)

    def callbacks(self) -> list[tp.Callback]:
        return [*super().callbacks(), tp.CallbackFactory(before_train=lambda own: self._teacher.load(own.trainer.sess))]

    def describe(self) -> dict[str, str]:
        (height, width), names = self._largest, [weights.info.name for weights, _ in self._teaching.members]
        rows = {"teacher": f"{first_few(names)} from {self._teaching.label}, input {height}x{width}"}
        if unlabelled := self._task.unlabelled:
            rows["unlabelled"] = f"{len(unlabelled):,} images of {unlabelled.name}"
        return super().describe() | rows

    def _training_source(self) -> Source:
        labelled = super()._training_source()
        return PartlyLabelled(labelled, self._task.unlabelled) if self._task.unlabelled else labelled


def _folded(weights: WeightSource) -> FoldedModel:
    traced = trace(weights.info)
    return FoldedModel.of(weights.info, traced, starting_weights(weights, weights.info, traced, seed=0))
