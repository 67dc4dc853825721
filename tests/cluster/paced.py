"""Loaded with --model-code: from the step whose number is in the file GATE, each step takes a second."""

import os
import runpy
import time
from pathlib import Path

from imgclsmob_tp.training.engine.trainer import LaneTrainer

runpy.run_path(str(Path(__file__).parents[1] / "tiny_nets.py"))

GATE, run_step = Path(os.environ["GATE"]), LaneTrainer.run_step


def paced(trainer):
    step = trainer.global_step
    if step >= int(GATE.read_text() or 0):
        GATE.with_suffix(".reached").write_text(str(step))
        time.sleep(1)
    run_step(trainer)


LaneTrainer.run_step = paced
