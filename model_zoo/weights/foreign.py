"""Weight files in other libraries' layouts: telling which, and reading them under this package's names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from model_zoo import registry
from model_zoo.errors import UserError
from model_zoo.weights.imgclsmob_layout import read_imgclsmob
from model_zoo.weights.keras_layout import read_keras_xception
from model_zoo.weights.model_file import FORMAT, Weights, read_weights
from model_zoo.weights.timm_layout import from_timm
from model_zoo.weights.transformers_layout import BODY, from_transformers

# PyTorch saves these beside the weights. They are counters, or follow from the network's sizes.
_BUFFERS: tuple[str, ...] = (
    "num_batches_tracked",
    "relative_position_index",
    "relative_coords_table",
    "attn_mask",
    ".k_bias",
)
_BUFFERS += ("attention_bias_idxs",)


def source_of(path: Path) -> str | None:
    """Whose layout a file has, by its content. None is this package's own, or no weight file at all."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start in (b"PK\3\4", b"\x89HDF"):
            return "imgclsmob" if start.startswith(b"PK") else "keras"
        with safe_open(path, "numpy") as file:
            names = file.keys()
            if (file.metadata() or {}).get("format") == FORMAT or not any("." in name for name in names):
                return None
            return "transformers" if any(BODY.match(name) or name.startswith("encoder.") for name in names) else "timm"
    except (OSError, SafetensorError):
        return None


def read_foreign(paths: Sequence[Path], source: str, model: str, options: Mapping[str, Any]) -> Weights:
    """The weights of one file, or of the shards that a large checkpoint is saved in."""
    import ml_dtypes  # with it, NumPy reads bfloat16. It is slow to load, so commands without weights go without

    readers = {"imgclsmob": read_imgclsmob, "keras": read_keras_xception}
    arrays: Weights = {}
    for path in paths:
        for name, array in readers.get(source, read_weights)(path).items():
            if name.endswith(_BUFFERS):
                continue
            if array.dtype.kind == "f" or array.dtype == ml_dtypes.bfloat16:
                arrays[name] = array.astype(np.float32, copy=False)
            else:
                raise UserError(f"{path} has variables that are not plain floats, such as {name}. Save it in float32.")
    if source == "timm":
        arrays = from_timm(arrays, model, options)
    elif source == "transformers":
        arrays = from_transformers(arrays, registry.find(model).family or "")
    for name, array in arrays.items():  # one at a time, so that a large model is not in memory twice
        arrays[name] = np.asarray(array, order="C")
    return arrays
