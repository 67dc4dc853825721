"""tensorpack names a few of Keras's things as it loads. Training needs none, and Keras takes 100 MB and a second."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

_is_put_off = False


class _Name:
    """Stands for something under `tf.keras` until it is used."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as `inspect` and `copy` ask of anything
            raise AttributeError(name)
        return _Name(*self._path, name) if _is_put_off else getattr(self._found(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._found()(*arguments, **options)

    def _found(self) -> Any:
        return reduce(getattr, self._path, sys.modules["tensorflow"].keras)


@contextmanager
def keras_put_off() -> Iterator[None]:
    global _is_put_off
    if "keras" in sys.modules:
        yield
        return
    names = vars(sys.modules["tensorflow"])
    original, names["keras"], _is_put_off = names["keras"], _Name(), True
    try:
        yield
    finally:
        names["keras"], _is_put_off = original, False
