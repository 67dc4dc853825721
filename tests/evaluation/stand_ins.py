"""Models whose logits are set by hand, so that a test decides what they say of each image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import model_zoo
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import model_file_bytes, read_info, read_weights

LARGEST = 8  # the logit of a full channel; an empty one gives its negative


def write_reader(path, targets, mixing=None, calibration=None):
    """A model whose logits are an image's red, green and blue levels, times `mixing`."""
    width = targets.columns[-1].stop
    model_zoo.get_model("plain", num_classes=width, seed=0).save(path)
    info, weights = targets.recorded_in(read_info(Path(path))), read_weights(Path(path))
    weights = {name: np.zeros_like(array) for name, array in weights.items()}
    (kernel,) = (array for array in weights.values() if array.ndim == 4)
    kernel[1, 1, :, :3] = np.eye(3)
    mixing = np.eye(3)[:, :width] if mixing is None else np.array(mixing)
    weights["output/kernel"][:3], weights["output/bias"][:] = 2 * LARGEST * mixing, -LARGEST * mixing.sum(axis=0)
    steps = replace(info.preprocessing, mean=(0, 0, 0), std=(1, 1, 1))
    Path(path).write_bytes(model_file_bytes(replace(info, preprocessing=steps, calibration=calibration), weights))
    return path


def write_table(path, logits, **columns):
    """A table of plain images, for which a reader gives those logits. Gives the logits as the pixels round them."""
    levels = np.round((np.clip(logits, -LARGEST, LARGEST) / LARGEST + 1) * 127.5).astype(np.uint8)
    lines = [",".join(["file", *columns])]
    for index, own in enumerate(np.pad(levels, ((0, 0), (0, 3 - levels.shape[1])))):
        # Other sizes keep images of one colour from being copies.
        image = Image.new("RGB", (16 + index % 29, 16 + index // 29), tuple(own.tolist()))
        image.save(Path(path).with_name(name := f"{Path(path).stem}{index}.png"))
        lines.append(",".join([name, *(str(cells[index]) for cells in columns.values())]))
    Path(path).write_text("\n".join(lines))
    return (levels / 127.5 - 1) * LARGEST


def classes(*names, multi_label=False):
    return Targets.of_classes(names, multi_label)
