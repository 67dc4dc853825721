"""transformers' names for the variables of ViT, DINOv2, ResNet and ConvNeXt."""

import re

import numpy as np

from model_zoo.weights.model_file import Weights
from model_zoo.weights.renaming import Rules, from_torch, within

# A model with a head keeps its body under one of these names.
BODY = re.compile(r"^(vit|dinov2|dinov2_with_registers|resnet|convnext|convnextv2)\.")
# Pretraining's parts. The features are the class token itself, as a classifier takes it.
_UNUSED = re.compile(r"embeddings\.mask_token|pooler\.dense\.")

_UNIT = "features/stage{s+}/unit{u+}"
_VIT_ENDS = {"cls_token": "class_token", "register_tokens": "registers", "position_embeddings": "positions"}
_VIT_UNIT = {f"attention.attention.{part}": f"attn/{part}" for part in ("query", "key", "value")}
_VIT_UNIT |= {"attention.output.dense": "attn/proj", "intermediate.dense": "fc1", "output.dense": "fc2"}
_VIT_UNIT |= {"layernorm_before": "norm1", "layernorm_after": "norm2", "norm{n}": "norm{n}", "mlp.fc{n}": "fc{n}"}
_VIT_UNIT |= {"mlp.weights_in": "fc1", "mlp.weights_out": "fc2", "layer_scale{n}.lambda1": "scale{n}"}
_CONVNEXT_UNIT = {"dwconv": "conv", "layernorm": "norm", "pwconv{n}": "fc{n}", "grn": "grn"}
_RULES: dict[str, Rules] = {
    "vit": [
        *within("embeddings", "features", _VIT_ENDS | {"patch_embeddings.projection": "patches"}),
        *within("encoder.layer.{u}", "features/unit{u+}", _VIT_UNIT),
        ("layernorm", "features/norm"),
        ("classifier", "output"),
    ],
    "convnext": [
        *within("embeddings", "features/init_block", {"patch_embeddings": "conv", "layernorm": "norm"}),
        *within("encoder.stages.{s}.downsampling_layer", "features/stage{s+}/down", {"0": "norm", "1": "conv"}),
        *within("encoder.stages.{s}.layers.{u}", _UNIT, _CONVNEXT_UNIT | {"layer_scale_parameter": "scale"}),
        ("layernorm", "features/norm"),
        ("classifier", "output"),
    ],
    "resnet": [
        *(
            rule
            for theirs, ours in {
                "embedder.embedder": "features/init_block/conv",
                "encoder.stages.{s}.layers.{u}.layer.{n}": _UNIT + "/body/conv{n+}",
                "encoder.stages.{s}.layers.{u}.shortcut": _UNIT + "/identity_conv",
            }.items()
            for rule in within(theirs, ours, {"convolution": "conv", "normalization": "bn"})
        ),
        ("classifier.1", "output"),
    ],
}


def from_transformers(arrays: Weights, family: str) -> Weights:
    arrays = {BODY.sub("", key): array for key, array in arrays.items() if not _UNUSED.search(key)}
    weights = from_torch(arrays, _RULES.get(family, []))
    for name in [name for name in weights if "/attn/query/" in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in weights and weights[part].shape == weights[name].shape for part in parts):
            weights[name.replace("query", "qkv")] = np.concatenate([weights.pop(part) for part in parts], -1)
    weights |= {name: array.ravel() for name, array in weights.items() if "/grn/" in name}
    if {"features/registers", "features/class_token", "features/positions"} <= weights.keys():
        # Registers have no positions, so the class token takes its own in.
        positions = weights["features/positions"]
        weights["features/class_token"] = weights["features/class_token"] + positions[:, :1]
        weights["features/positions"] = positions[:, 1:]
    return weights
