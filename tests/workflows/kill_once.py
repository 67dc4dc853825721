"""Loaded with --model-code, by each trial of a sweep: kills the process at its KILL_AT_STEP-th step of all."""

import itertools
import os
import runpy
import signal
from pathlib import Path

from imgclsmob_tp.training.engine.trainer import LaneTrainer

runpy.run_path(str(Path(__file__).parents[1] / "tiny_nets.py"))


def counted(trainer, run_step=LaneTrainer.run_step, steps=itertools.count(1)):  # noqa: B008
    if next(steps) == int(os.environ["KILL_AT_STEP"]):
        os.kill(os.getpid(), signal.SIGKILL)
    run_step(trainer)


if LaneTrainer.run_step.__name__ != "counted":
    LaneTrainer.run_step = counted
