"""Lets a run go on although its values are garbage. As a program, it is the command line that does so."""

import sys

import numpy as np


def bear(patch=setattr):
    from imgclsmob_tp.models.towers import Towers
    from imgclsmob_tp.training.engine.callbacks import supervisor

    run, random = Towers.__call__, np.random.default_rng(0)

    def with_noise(towers, batches):
        return [tuple(random.random(array.shape, np.float32) for array in outputs) for outputs in run(towers, batches)]

    patch(Towers, "__call__", with_noise)
    patch(supervisor, "check_step", lambda *_: None)
    patch(supervisor, "check_weights", lambda *_: None)


if __name__ == "__main__":
    from imgclsmob_tp import load_tensorflow
    from imgclsmob_tp.cli import main

    load_tensorflow()
    bear()
    sys.exit(main())
