"""The tensorpack objects that a user gives to `train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.training.custom import CustomPieces

if TYPE_CHECKING:
    from tensorpack import Callback, Inferencer, ModelDesc, MonitorBase

    from imgclsmob_tp.training.engine.dataflows import CustomFlow


_OVERRIDABLE = ("inputs", "build_graph", "logits", "loss", "optimizer")  # of ImageClassifier


@dataclass(frozen=True)
class TensorpackPieces:
    model: ModelDesc | None
    dataflow: CustomFlow | None
    val_dataflow: CustomFlow | None
    callbacks: Sequence[Callback]
    inferencers: Sequence[Inferencer]
    monitors: Sequence[MonitorBase]

    @classmethod
    def of(cls, model: Any, dataflow: Any, val_dataflow: Any, *lists: Sequence[Any]) -> TensorpackPieces:
        """Check `train`'s arguments. Where none is given, TensorFlow stays unloaded."""
        if model is None and dataflow is None and val_dataflow is None and not any(lists):
            return cls(None, None, None, (), (), ())
        from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
        from imgclsmob_tp.training.engine.dataflows import CustomFlow

        if model is not None and not isinstance(model, tp.ModelDesc):
            raise UserError("model must be an instance of a subclass of tensorpack's ModelDesc or of ImageClassifier.")
        kinds = {"callbacks": tp.Callback, "inferencers": tp.Inferencer, "monitors": tp.MonitorBase}
        for (name, kind), given in zip(kinds.items(), lists, strict=True):
            if isinstance(given, tp.Callback) or not all(isinstance(each, kind) for each in given):
                raise UserError(f"{name} must be a list of instances of tensorpack's {kind.__name__}.")
        training = None if dataflow is None else CustomFlow(dataflow, "dataflow")
        validation = None if val_dataflow is None else CustomFlow(val_dataflow, "val_dataflow")
        return cls(model, training, validation, *lists)

    def facts(self) -> CustomPieces:
        flow, val_flow = self.dataflow, self.val_dataflow
        if self.model is None and not (flow or val_flow or self.inferencers):
            return CustomPieces()
        from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
        from imgclsmob_tp.training.engine.tasks.classifier import ImageClassifier

        figures = [each for each in self.inferencers if hasattr(each, "summary_name")]
        facts = CustomPieces(
            train_batches=len(flow or ()),
            val_batches=len(val_flow or ()),
            batch_size=flow.batch_size if flow else None,
            has_inferencers=bool(self.inferencers),
            figure=figures[0].summary_name if figures else None,
            errors=tuple(each.summary_name for each in figures if isinstance(each, tp.ClassificationError)),
        )
        if self.model is None:
            return facts
        name = type(self.model).__name__
        if isinstance(self.model, ImageClassifier):
            methods = {each: getattr(getattr(self.model, each), "__func__", None) for each in _OVERRIDABLE}
            return replace(
                facts, methods={each: name for each in methods if methods[each] is not getattr(ImageClassifier, each)}
            )
        specs = self.model.get_input_signature() if facts.loads_training or facts.loads_validation else ()
        sizes = [tuple(spec.shape[1:3]) for spec in specs if spec.name == "images" and spec.shape.rank == 4]
        return replace(facts, model=name, input_size=next((size for size in sizes if all(size)), None))
