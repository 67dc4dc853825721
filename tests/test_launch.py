import subprocess
import sys

from tests.support import ROOT, as_flags, user_environment

PROGRAM = """
import sys
from imgclsmob_tp.cli import main

assert main(["train", *sys.argv[1:]]) == 0
assert "keras" not in sys.modules

import tensorflow as tf
import tensorpack
from tensorflow.keras.layers import Dense

assert tf.layers.Dense is tf.keras.layers.Dense is Dense
assert tensorpack.l1_regularizer(2.0)(tf.ones(3)) == 6
assert tensorpack.l2_regularizer(2.0)(tf.ones(3)) == 3
"""


def test_training_leaves_keras_unloaded_and_keras_works_afterwards(tiny):
    command = [sys.executable, "-c", PROGRAM, *as_flags(tiny(num_epochs=1))]
    subprocess.run(command, env=user_environment(PYTHONPATH=str(ROOT)), check=True, timeout=300)
