"""Keras's HDF5 file for Xception. Like Keras, this goes by the order of the layers, since their names vary."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from model_zoo.errors import UserError
from model_zoo.weights.model_file import Weights

_BATCH_NORM = ("bn/gamma", "bn/beta", "bn/moving_mean", "bn/moving_variance")
_PLAIN = ("conv/kernel", *_BATCH_NORM)
_SEPARABLE = ("dw_conv/kernel", "pw_conv/kernel", *_BATCH_NORM)


def read_keras_xception(path: Path) -> Weights:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            layers = [file[name] for name in file.attrs["layer_names"]]
            arrays = [np.asarray(layer[name]) for layer in layers for name in layer.attrs["weight_names"]]
        weights = dict(zip(_names(), arrays, strict=True))
        return {name: array.swapaxes(2, 3).copy() if "dw_conv" in name else array for name, array in weights.items()}
    except (OSError, KeyError, ValueError) as error:
        raise UserError(f"{path} is not Keras's Xception with its top ({error}). Use that file.") from None


def _names() -> Iterator[str]:
    for block in range(1, 15):
        count = 3 if 5 <= block <= 12 else 2
        layers = {f"conv{number}": _PLAIN if block == 1 else _SEPARABLE for number in range(1, count + 1)}
        if block in (2, 3, 4, 13):
            layers["identity_conv"] = _PLAIN
        yield from (f"features/block{block}/{layer}/{name}" for layer, names in layers.items() for name in names)
    yield from ("output/kernel", "output/bias")
