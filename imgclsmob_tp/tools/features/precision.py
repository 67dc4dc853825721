"""The type that a backbone computes in, for features that are only fitted to or compared, and never scored."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.agreement import LEAST_IMAGES, agrees, is_mostly_dense, relative_gap, sample_pixels
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import INT8, LOGITS, Predictor, compiled_for
from imgclsmob_tp.runtime.cache import remembered
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.tools.features.backbone import Backbone
from model_zoo.processor import has_vnni


def asked_precision(settings: Settings) -> str:
    """The default of --precision is training's. Features take the quickest type that is checked to agree."""
    return settings.precision if "precision" in settings.given() else "auto"


def in_precision(backbone: Backbone, precision: str, source: Source) -> Backbone:
    """Under `auto`, the quickest type whose features agree with float32's on a sample of those images."""
    if precision == "fp32" or (precision == "auto" and len(source) < LEAST_IMAGES):
        return backbone
    if (dtype := _type_for(backbone, precision)) == backbone.dtype:
        return backbone
    # These features have their own entries in the cache, and 8-bit weights have one bit less without VNNI.
    kind = f"{dtype}, smoothed, {has_vnni()}" if dtype == INT8 else dtype
    quick = replace(backbone, dtype=dtype, digest=hashlib.sha256(backbone.digest + kind.encode()).digest())
    if precision != "auto":
        return quick
    pixels = sample_pixels(source, backbone.info.preprocessing)

    def measure() -> float:
        features = []
        for each in (backbone, quick):
            size = each.info.preprocessing.images_for(len(pixels))
            with Predictor(Model(each.source, each.info), each.hardware, each.dtype).open(size) as predict:
                batches = np.split(pixels, range(size, len(pixels), size))
                features.append(np.concatenate([predict([{"images": batch}])[0][LOGITS] for batch in batches]))
        return relative_gap(*features)

    key = quick.digest + b"%d" % len(backbone.stage_shapes) + hashlib.sha256(pixels.data).digest()
    if not agrees(remembered("networks", key, measure)):
        return backbone
    log.info("Features in %s agree with float32 on a sample, and are quicker. --precision fp32 avoids them.", dtype)
    return quick


def _type_for(backbone: Backbone, precision: str) -> str:
    hardware = backbone.hardware
    if precision == "auto" and compiled_for(Model(backbone.source, backbone.info), hardware):
        return INT8 if is_mostly_dense(backbone.weights) else backbone.dtype
    load_tensorflow()
    from imgclsmob_tp.runtime.devices import Devices
    from imgclsmob_tp.training.engine.optim.precision import compute_type

    return str(compute_type(precision, Devices.choose(hardware.device, hardware.num_gpus)).name)
