"""imgclsmob's `.tf.npz` files. This package's names are theirs, but for the heads and two kinds of kernel."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from model_zoo.errors import UserError
from model_zoo.weights.model_file import Weights

_HEADS = (
    (r"^output/(fc[12])/fc/", r"features/\1/"),  # only the last layer depends on the classes
    (r"^output/(fc3|fc|final_conv)/", "output/"),
)


def read_imgclsmob(path: Path) -> Weights:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {key.removesuffix(":0"): file[key] for key in file.files}
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it holds other things than arrays; unzip a release's .zip first")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not a whole .npz file of plain arrays ({error}). Use another copy.") from None
    weights: Weights = {}
    groups: dict[str, dict[int, np.ndarray]] = {}
    for name, array in arrays.items():
        for pattern, replacement in _HEADS:
            name = re.sub(pattern, replacement, name)
        if match := re.fullmatch(r"(.*)/convgroup(\d+)/(\w+)", name):
            groups.setdefault(f"{match[1]}/{match[3]}", {})[int(match[2])] = array
        elif name.endswith("/dw_kernel") and array.ndim == 4:
            weights[name.replace("dw_kernel", "kernel")] = np.ascontiguousarray(array.swapaxes(2, 3))
        else:
            weights[name] = array[0, 0] if name == "output/kernel" and array.ndim == 4 else array
    for name, parts in groups.items():
        if len({part.shape for part in parts.values()}) == 1:  # else the strict load finds it missing
            weights[name] = np.concatenate([parts[number] for number in sorted(parts)], -1)
    return weights
