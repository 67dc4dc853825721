"""tensorpack's layers after `import imgclsmob_tp.compat`, against the same layers on `tf_keras`."""

import subprocess
import sys
from pathlib import Path

import numpy as np


def test_each_layer_gives_the_legacy_variables_outputs_gradients_and_statistics():
    for side in ("legacy", "compat"):
        command = [sys.executable, Path(__file__).with_name("tensorpack_layers.py"), side, f"{side}.npz"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
    legacy, ours = np.load("legacy.npz"), np.load("compat.npz")
    assert sorted(ours) == sorted(legacy)
    assert "conv, BNReLU | NCHW | True | c/bn/variance/EMA" in ours
    for name, expected in legacy.items():
        assert ours[name].shape == expected.shape, name
        np.testing.assert_allclose(ours[name], expected, atol=1e-4 * max(1, np.abs(expected).max()), err_msg=name)
