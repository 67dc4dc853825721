"""Loading TensorFlow with the settings that matter and without its start-up noise."""

import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_gpus_are_for_towers = False


def load_tensorflow() -> None:
    """Import TensorFlow, unless the program has done so. TF_CPP_MIN_LOG_LEVEL=0 brings its messages back."""
    if "tensorflow" in sys.modules:
        return
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on AMD processors, where it is much faster too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        _start()
        return
    with stderr_held_back():
        _start()
    sys.modules["tensorflow"].get_logger().setLevel(logging.ERROR)


def _start() -> None:
    with _without_keras():
        import tensorflow as tf

    tf.config.list_physical_devices()
    if _gpus_are_for_towers:
        keep_gpus_for_towers()


@contextmanager
def _without_keras() -> Iterator[None]:
    """TensorFlow tries this module as it loads, which brings in all of Keras. `tf.keras` still loads on first use."""
    name = "keras.src.optimizers"
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


def keep_gpus_for_towers() -> None:
    """For a command, which owns its process. The towers' sessions then choose their cards, and nothing else opens any.

    Eager mode would open every card and reserve the first one's memory, even to trace a function.
    """
    global _gpus_are_for_towers
    _gpus_are_for_towers = True
    if tf := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):  # eager mode has started already
            tf.config.set_visible_devices([], "GPU")


def hide_gpus() -> None:
    """For a command that needs none. TensorFlow's converters open every card that CUDA shows them."""
    if "tensorflow" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def visible_gpus() -> int:
    load_tensorflow()
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


@contextmanager
def stderr_held_back(show_on_failure: bool = True) -> Iterator[None]:
    """For native code that writes whatever its log level is."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read() if show_on_failure else b"")
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
