"""Loaded with --model-code: the run's third step overflows in lane 1."""

import runpy
from pathlib import Path

from imgclsmob_tp.training.engine.jobs import classifier

runpy.run_path(str(Path(__file__).parents[1] / "tiny_nets.py"))
classifier.ImageClassifier = type(runpy.run_path(str(Path(__file__).with_name("overflow.py")))["overflowing"](2, 1))
