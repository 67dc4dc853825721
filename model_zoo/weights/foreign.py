"""Weight files in other libraries' layouts: telling which, and reading them under this package's names."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from model_zoo.errors import UserError
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.imgclsmob_layout import read_imgclsmob
from model_zoo.weights.keras_layout import read_keras_xception
from model_zoo.weights.model_file import FORMAT, Weights, read_weights
from model_zoo.weights.timm_layout import from_timm, from_transformers_vit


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
            return "google" if any(name.startswith("vit.") for name in names) else "timm"
    except (OSError, SafetensorError):
        return None


def read_foreign(path: Path, source: str, family: str) -> Weights:
    if source == "imgclsmob":
        weights = read_imgclsmob(path)
    elif source == "keras":
        weights = read_keras_xception(path)
    else:
        arrays = read_weights(path)
        weights = from_transformers_vit(arrays) if source == "google" else from_timm(arrays, family)
    if odd := [name for name, array in weights.items() if array.dtype.kind != "f"]:
        raise UserError(f"{path} has variables that are not plain floats, such as {odd[0]}. Save it in float32.")
    return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def timm_config(path: Path, preprocessing: Preprocessing) -> tuple[Preprocessing, tuple[str, ...]]:
    """The preprocessing and any class names from the config.json that timm saves beside its weights."""
    config = path.with_name("config.json")
    if not config.is_file():
        return preprocessing, ()
    try:
        described = json.loads(config.read_bytes())
        if not (steps := described.get("pretrained_cfg")):
            return preprocessing, ()
        preprocessing = replace(
            preprocessing,
            size=tuple(steps["input_size"][1:]),
            crop_ratio=steps["crop_pct"],
            interpolation=steps["interpolation"],
            mean=tuple(steps["mean"]),
            std=tuple(steps["std"]),
            stretch=steps.get("crop_mode") == "squash",
        )
        return preprocessing, tuple(map(str, described.get("label_names") or ()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{config} cannot be understood ({error}). Correct it, or move it away.") from None
