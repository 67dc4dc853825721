"""Tables of relative positions for timm, which needs them in the size of its windows."""

import re

import numpy as np

from model_zoo import registry
from model_zoo.relative_positions import TABLE, resized_table
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.timm_windows import FAMILIES, stage_window


def tables_at_input_size(info: ModelInfo, weights: Weights) -> Weights:
    """The weights, with each table of relative positions as the model reads it at its input size."""
    entry = registry.find(info.name)
    sizes = tuple(info.options.get("trained_size", [entry.input_size] * 2)), info.preprocessing.size
    if entry.family not in FAMILIES or sizes[0] == sizes[1]:
        return weights

    def resized(name: str, table: np.ndarray) -> np.ndarray:
        stage = int(found[1]) - 1 if (found := re.search(r"/stage(\d+)/", name)) else 0
        (rows, columns), window = (stage_window(info, stage, size) for size in sizes)
        if table.ndim == 3:  # the original MaxViT has its heads first
            return np.transpose(resized_table(table.transpose(1, 2, 0), window), (2, 0, 1))
        offsets, of_class_token = np.split(table, [(2 * rows - 1) * (2 * columns - 1)])
        offsets = resized_table(offsets.reshape(2 * rows - 1, 2 * columns - 1, -1), window)
        return np.concatenate([np.reshape(offsets, (-1, table.shape[1])), of_class_token])

    return weights | {name: resized(name, table) for name, table in weights.items() if name.endswith(TABLE)}
