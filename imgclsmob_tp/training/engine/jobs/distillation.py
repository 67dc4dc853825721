"""Training a network of the zoo under a teacher."""

from __future__ import annotations

from imgclsmob_tp.models.input_columns import InputColumns
from imgclsmob_tp.models.towers import folded
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.engine.jobs.classifier import ClassifierJob
from imgclsmob_tp.training.engine.tasks.distillation import Distillation, Teacher
from imgclsmob_tp.training.startup import Run


class DistillationJob(ClassifierJob):
    def __init__(self, run: Run, pieces: TensorpackPieces, devices: Devices) -> None:
        if pieces.model:
            raise UserError("teacher brings its own ModelDesc. Leave out either it or your model.")
        super().__init__(run, pieces, devices)
        assert self._plan.teacher is not None
        self._teaching, student = self._plan.teacher, self._info
        members = [(folded(model), mapping) for model, mapping in self._teaching.members]
        self._teacher = Teacher(members, self._targets)
        models = self._plan.model, *(model for model, _ in self._teaching.members)
        self._columns = InputColumns(tuple(column for model in models for column in model.input_columns))
        heights, widths = zip(*(model.info.preprocessing.size for model, _ in members), strict=True)
        (height, width), self._largest = student.preprocessing.size, (max(heights), max(widths))
        size = max(height, *heights), max(width, *widths)
        # Where a DataFlow or --train-sizes sets the size, the teacher gets the student's pixels, resized.
        loaded_size = size if size != (height, width) and self._network.has_one_size and not self._flow else None
        if loaded_size:
            self._load_at(loaded_size)
        self.model = Distillation(self._teacher, loaded_size)

    def callbacks(self) -> list[tp.Callback]:
        return [
            *super().callbacks(),
            tp.CallbackFactory(before_train=lambda callback: self._teacher.load(callback.trainer.sess)),
        ]

    def describe(self) -> dict[str, str]:
        (height, width), names = self._largest, [model.info.name for model, _ in self._teaching.members]
        rows = {"teacher": f"{first_few(names)} from {self._teaching.label}, input {height}x{width}"}
        if unlabelled := self._learnt.unlabelled:
            rows["unlabelled"] = f"{len(unlabelled):,} images of {unlabelled.name}"
        return super().describe() | rows
