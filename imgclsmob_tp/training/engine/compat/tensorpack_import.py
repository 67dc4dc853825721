"""Importing and running tensorpack without its effects on the process. Import tensorpack through this module."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

from imgclsmob_tp.runtime.logs import log, on_terminal
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.training.engine.compat.late_keras import keras_put_off

load_tensorflow()
_environment = dict(os.environ)

with keras_put_off():
    import tensorpack
from tensorpack.callbacks.inference_runner import HookedSession  # noqa: E402
from tensorpack.callbacks.steps import MaintainStepCounter  # noqa: E402
from tensorpack.graph_builder.training import DataParallelBuilder  # noqa: E402

os.environ.update(_environment)  # tensorpack's import overwrites the user's own TF_* settings

__all__ = ["DataParallelBuilder", "HookedSession", "MaintainStepCounter", "isolated_tensorpack", "tensorpack"]

_PACKAGE = str(Path(tensorpack.__file__).parent)
_ASKED_FOR = ("callbacks/monitor.py", "callbacks/param.py")  # what a user's ScalarPrinter or schedule prints


class _Forward(logging.Handler):
    """Users' callbacks log through tensorpack, so their lines join the run's log. Its own chatter does not."""

    def emit(self, record: logging.LogRecord) -> None:
        is_chatter = record.levelno < logging.WARNING or record.getMessage().startswith("[DataParallel]")
        if not (is_chatter and record.pathname.startswith(_PACKAGE)) or record.pathname.endswith(_ASKED_FOR):
            log.handle(record)


@contextmanager
def isolated_tensorpack(run_folder: Path) -> Iterator[None]:
    bar = {"desc": "validating", "unit": "batch", "leave": False, "dynamic_ncols": True, "disable": not on_terminal()}
    with ExitStack() as stack:

        def patch(owner: ModuleType | logging.Logger, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # The launcher would turn eager mode off for good. Training has a graph of its own instead.
        patch(sys.modules["tensorpack.train.interface"], "is_tfv2", lambda: False)
        # A tower asks whether its optimizer is one of Keras's, and would load Keras only for that.
        patch(sys.modules["tensorpack.train.tower"], "is_tfv2", lambda: "keras" in sys.modules)
        # set_logger_dir would prompt, and offer to delete the folder.
        patch(sys.modules["tensorpack.utils.logger"], "LOG_DIR", str(run_folder))
        patch(logging.getLogger("tensorpack"), "handlers", [_Forward()])
        patch(sys.modules["tensorpack.callbacks.inference_runner"], "get_tqdm_kwargs", lambda: bar)
        yield
