"""Runs a file's `main` to be killed in its third epoch, or twice; or its `on_host` as one of several hosts."""

import os
import runpy
import signal
import sys
from dataclasses import replace
from pathlib import Path

import imgclsmob_tp

sys.path.insert(0, str(Path(__file__).parents[2]))
imgclsmob_tp.load_tensorflow()
program, (mode, *rank) = runpy.run_path(sys.argv[1]), sys.argv[2:]
if mode == "kill":
    from tests.engine.support import EachStep

    def killed(config, model, dataflow, callbacks, train=imgclsmob_tp.train, **options):
        kill = EachStep(lambda trainer: trainer.global_step == 37 and os.kill(os.getpid(), signal.SIGKILL))
        train(replace(config, checkpoint_minutes=1e-9), model, dataflow, [*callbacks, kill], **options)

    imgclsmob_tp.train = killed
    program["main"]()
elif mode == "both":
    program["main"]()
    Path("unbroken").mkdir()
    os.chdir("unbroken")
    program["main"]()
else:
    program["on_host"](mode, int(*rank))
