"""The only imports from TensorFlow's private modules. An upgrade that moves them is mended here."""

from tensorflow.python.util._pywrap_util_port import IsMklEnabled as is_onednn_enabled

__all__ = ["is_onednn_enabled"]
