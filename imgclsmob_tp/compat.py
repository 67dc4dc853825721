"""Importing this makes programs that were written for tensorpack 0.11 run on current TensorFlow."""

from imgclsmob_tp.runtime.tf_import import load_tensorflow

load_tensorflow()

from imgclsmob_tp.training.engine.compat.patches import patch_tensorpack  # noqa: E402
from imgclsmob_tp.training.engine.compat.tf1_names import add_tf1_names  # noqa: E402

patch_tensorpack()
add_tf1_names()
