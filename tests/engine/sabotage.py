"""Loaded with --model-code: signals its own process at the moment that SABOTAGE names.

The value is `MOMENT:COUNT:SIGNAL[:DELAY]`, as in `save:3:SIGKILL`.
"""

import os
import runpy
import signal
import threading
import time
from pathlib import Path

from imgclsmob_tp.evaluation.scoring import Tally
from imgclsmob_tp.training.engine.trainer import LaneTrainer

runpy.run_path(str(Path(__file__).parents[1] / "tiny_nets.py"))

moment, count, name, *delay = os.environ["SABOTAGE"].split(":")
owner, method = {
    "graph": (LaneTrainer, "_build_towers"),
    "step": (LaneTrainer, "run_step"),
    "validation": (Tally, "add"),
    "save": (os, "fsync"),
}[moment]
original, calls = getattr(owner, method), []


def sabotaged(*arguments):
    calls.append(None)
    if len(calls) == int(count):
        print("sabotage", flush=True)
        if name == "HANG":
            time.sleep(float(delay[0]) if delay else 600)
        elif delay:
            threading.Timer(float(delay[0]), os.kill, (os.getpid(), signal.Signals[name])).start()
        else:
            os.kill(os.getpid(), signal.Signals[name])
    return original(*arguments)


setattr(owner, method, sabotaged)
