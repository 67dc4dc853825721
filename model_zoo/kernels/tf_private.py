"""The only imports from TensorFlow's private modules. An upgrade that moves them is mended here."""

from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.python.framework.config import is_op_determinism_enabled
from tensorflow.python.util._pywrap_util_port import IsMklEnabled as is_onednn_enabled

__all__ = ["SavedModel", "is_onednn_enabled", "is_op_determinism_enabled", "mlir_quantize", "xla_optimization_barrier"]
