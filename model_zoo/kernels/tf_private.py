"""The only imports from TensorFlow's private modules. An upgrade that moves them is mended here."""

from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.python.eager.record import could_possibly_record as is_tape_open
from tensorflow.python.framework.config import is_op_determinism_enabled
from tensorflow.python.util._pywrap_util_port import IsMklEnabled as is_onednn_enabled

__all__ = [
    "SavedModel",
    "is_onednn_enabled",
    "is_op_determinism_enabled",
    "is_tape_open",
    "mlir_quantize",
    "xla_optimization_barrier",
]
