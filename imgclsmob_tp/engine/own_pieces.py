"""The tensorpack objects that a user gives to `train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from imgclsmob_tp.runtime.errors import UserError

if TYPE_CHECKING:
    from tensorpack import Callback, Inferencer, ModelDesc, MonitorBase

    from imgclsmob_tp.engine.dataflows import OwnFlow


@dataclass(frozen=True)
class OwnPieces:
    model: ModelDesc | None
    dataflow: OwnFlow | None
    val_dataflow: OwnFlow | None
    callbacks: Sequence[Callback]
    inferencers: Sequence[Inferencer]
    monitors: Sequence[MonitorBase]

    @classmethod
    def of(cls, model: Any, dataflow: Any, val_dataflow: Any, *lists: Sequence[Any]) -> OwnPieces:
        """Check `train`'s arguments. Where none is given, TensorFlow stays unloaded."""
        if model is None and dataflow is None and val_dataflow is None and not any(lists):
            return cls(None, None, None, (), (), ())
        from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
        from imgclsmob_tp.engine.dataflows import OwnFlow

        if model is not None and not isinstance(model, tp.ModelDesc):
            raise UserError("model must be an instance of a subclass of tensorpack's ModelDesc or of ImageClassifier.")
        kinds = {"callbacks": tp.Callback, "inferencers": tp.Inferencer, "monitors": tp.MonitorBase}
        for (name, kind), given in zip(kinds.items(), lists, strict=True):
            if isinstance(given, tp.Callback) or not all(isinstance(each, kind) for each in given):
                raise UserError(f"{name} must be a list of instances of tensorpack's {kind.__name__}.")
        training = None if dataflow is None else OwnFlow(dataflow, "dataflow")
        validation = None if val_dataflow is None else OwnFlow(val_dataflow, "val_dataflow")
        return cls(model, training, validation, *lists)
