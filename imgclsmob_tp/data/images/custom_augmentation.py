"""The function that a user's --augment file adds to the loader."""

from __future__ import annotations

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect

_SIGNATURE = "def augment(image, rng)"
_TRIED_SEEDS = 16  # enough to meet a transform that applies to a fifth of the images


@dataclass(frozen=True)
class CustomAugmentation:
    """Workers get the file's text and not its name, so an edit during a run changes nothing."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, file: str) -> CustomAugmentation:
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise UserError(f"--augment {file} is not a file. Give a Python file that has `{_SIGNATURE}`.")
        protect(path)
        return cls(path, path.read_bytes())

    @property
    def identity(self) -> str:
        """Part of a run's identity. To reword it would stop runs from resuming."""
        return f"code with the hash {hashlib.sha256(self.source).hexdigest()[:12]}"

    def __call__(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        function = _function_of(self)
        with self.explaining():
            # A copy, since the function may keep the array, and the loader fills it again.
            result = function(pixels.copy(), np.random.default_rng(seed))
        if not (isinstance(result, np.ndarray) and result.dtype == np.uint8 and result.shape == pixels.shape):
            found = (
                f"{result.dtype} of shape {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
            )
            raise UserError(
                f"augment in {self.path} returned {found}. It must return a uint8 array of the shape that it was "
                f'given, {pixels.shape}, since the model normalises. With albumentations, return result["image"].'
            )
        return result

    def check(self, size: tuple[int, int], channels: int = 3) -> None:
        """Try the function on noise, so that its faults show before the run starts."""
        noise = np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)
        first, second = ([self(noise, seed).copy() for seed in range(_TRIED_SEEDS)] for _ in range(2))
        if not np.array_equal(first, second):
            log.warning(
                f"augment in {self.path} gave two results for one image and seed, so this run cannot be repeated or "
                "resumed exactly. Draw all random numbers from rng. For albumentations, call "
                "pipeline.set_random_seed(int(rng.integers(2**32))) before each image."
            )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            lines = [
                each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(self.path)
            ]
            where = f"{self.path}, line {lines[-1]}" if lines else str(self.path)
            remedy = "" if lines else f" The file must be Python, with `{_SIGNATURE}`."
            raise UserError(f"--augment {where}: {type(error).__name__}: {error}.{remedy}") from error


@cache
def _function_of(custom: CustomAugmentation) -> Callable[[np.ndarray, np.random.Generator], Any]:
    """Runs the file, once in each process."""
    if (folder := str(custom.path.parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    module = sys.modules["imgclsmob_tp_augment"] = ModuleType("imgclsmob_tp_augment")  # dataclasses look it up
    module.__file__ = str(custom.path)
    with custom.explaining():
        exec(compile(custom.source, custom.path, "exec", dont_inherit=True), vars(module))
    if not callable(function := vars(module).get("augment")):
        raise UserError(
            f"--augment {custom.path} has no function named augment. Add `{_SIGNATURE}`, to return the image."
        )
    return function
