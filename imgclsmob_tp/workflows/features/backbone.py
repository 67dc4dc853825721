"""A frozen network without its head."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.exports.formats import refuse_export
from imgclsmob_tp.runs.models.names import DEFAULT_BACKBONE, with_named_weights
from imgclsmob_tp.runs.models.weights import protect_model
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.options import HEAD, HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class Backbone:
    source: WeightSource
    info: ModelInfo  # it has no classes
    weights: Weights
    digest: bytes  # of all that decides an image's features
    # Only for a backbone whose features go on with its stages' statistics. See `stage_layout.part_widths`.
    pooled_width: int | None = None
    stage_shapes: tuple[tuple[int, int], ...] = ()
    dtype: str = "float32"  # TensorFlow's name for the type that it computes in

    @classmethod
    def of(cls, source: WeightSource, info: ModelInfo, model_code: str | None) -> Backbone:
        """The body of `info`. Models that differ only in their heads have the same digest."""
        assert source.read is not None
        whole = source.read()
        weights = {name: array for name, array in whole.items() if not name.startswith(f"{HEAD}/")}
        options = {name: value for name, value in info.options.items() if name not in HEAD_OPTIONS}
        body = ModelInfo(info.name, (), info.preprocessing, options)
        hashed = hashlib.sha256(json.dumps([info.name, options, info.preprocessing.to_json()], sort_keys=True).encode())
        hashed.update(Path(model_code).expanduser().read_bytes() if model_code else b"")
        for name in sorted(weights):
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(weights[name]).data)
        return cls(replace(source, read=lambda: whole), body, weights, hashed.digest())


def in_precision(backbone: Backbone, config: Config) -> Backbone:
    """The backbone under --precision. Features of a half type have their own entries in the cache."""
    if config.precision == "fp32":  # cached features then need no TensorFlow
        return backbone
    load_tensorflow()
    from imgclsmob_tp.engine.optim.precision import compute_type
    from imgclsmob_tp.runtime.devices import Devices

    dtype = compute_type(config.precision, Devices.choose(config.device, config.num_gpus)).name
    if dtype == backbone.dtype:
        return backbone
    return replace(backbone, dtype=dtype, digest=hashlib.sha256(backbone.digest + dtype.encode()).digest())


def with_default_backbone(config: Config) -> Config:
    """A named network means its pretrained weights, and a run folder its best model."""
    refuse_export(config.resume)
    protect_model(config.resume)
    config = with_named_weights(config)
    if not (config.resize_mode or config.resize_inv_factor):
        config = replace(config, resize_mode="auto")
    if config.resume:
        is_run = Path(config.resume).expanduser().is_dir()
        return replace(config, resume=str(RunFolder(config.resume).best_model())) if is_run else config
    if config.given().get("use_pretrained") is False:
        raise UserError("Features of random weights tell little. Leave out --no-use-pretrained, or give --resume FILE.")
    return replace(config, model=config.model or DEFAULT_BACKBONE, use_pretrained=True)
