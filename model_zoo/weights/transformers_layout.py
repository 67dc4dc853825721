"""transformers' names for the variables of ViT, DINOv2, SigLIP, Swin, ResNet and ConvNeXt."""

import re

import numpy as np

from model_zoo.weights.model_file import Weights
from model_zoo.weights.renaming import Rules, from_torch, within

# A model with a head keeps its body under one of these names.
BODY = re.compile(r"^(vit|dinov2|dinov2_with_registers|vision_model|swin|swinv2|resnet|convnext|convnextv2)\.")
# Pretraining's parts, and SigLIP's text tower. The features are the class token itself, as a classifier takes it.
_UNUSED = re.compile(r"embeddings\.mask_token|pooler\.dense\.|^text_model\.|^logit_(scale|bias)$")

_UNIT = "features/stage{s+}/unit{u+}"
_VIT_ENDS = {"cls_token": "class_token", "register_tokens": "registers", "position_embeddings": "positions"}
_VIT_UNIT = {f"attention.attention.{part}": f"attn/{part}" for part in ("query", "key", "value")}
_VIT_UNIT |= {"attention.output.dense": "attn/proj", "intermediate.dense": "fc1", "output.dense": "fc2"}
_VIT_UNIT |= {"layernorm_before": "norm1", "layernorm_after": "norm2", "norm{n}": "norm{n}", "mlp.fc{n}": "fc{n}"}
_VIT_UNIT |= {"mlp.weights_in": "fc1", "mlp.weights_out": "fc2", "layer_scale{n}.lambda1": "scale{n}"}
_SIGLIP_POSITIONS = "embeddings.position_embedding.weight"
_SIGLIP_UNIT = {"self_attn.q_proj": "attn/query", "self_attn.k_proj": "attn/key", "self_attn.v_proj": "attn/value"}
_SIGLIP_UNIT |= {"self_attn.out_proj": "attn/proj", "layer_norm{n}": "norm{n}", "mlp.fc{n}": "fc{n}"}
_SIGLIP_POOL = {"probe": "probe", "query": "query", "key_value": "key_value", "attention.out_proj": "proj"}
_SIGLIP_POOL |= {"layernorm": "norm", "mlp.fc{n}": "fc{n}"}
_CONVNEXT_UNIT = {"dwconv": "conv", "layernorm": "norm", "pwconv{n}": "fc{n}", "grn": "grn"}
_SWIN_ATTENTION = {part: part for part in ("query", "key", "value", "logit_scale")}
_SWIN_ATTENTION |= {"relative_position_bias_table": "position_table"}
_SWIN_ATTENTION |= {
    "continuous_position_bias_mlp.0": "positions/fc1",
    "continuous_position_bias_mlp.2": "positions/fc2",
}
_SWIN_MERGING = {"norm": "norm", "reduction": "fc"}
_SWIN: Rules = [
    *within("embeddings", "features/init_block", {"patch_embeddings.projection": "conv", "norm": "norm"}),
    *within("encoder.layers.{s}.blocks.{u}", _UNIT, _VIT_UNIT),
    *within("encoder.layers.{s}.blocks.{u}.attention.self", f"{_UNIT}/attn", _SWIN_ATTENTION),
    *(  # there a stage ends with the merging, and here the next one begins with it
        rule
        for s in range(7)
        for rule in within(f"encoder.layers.{s}.downsample", f"features/stage{s + 2}/down", _SWIN_MERGING)
    ),
    ("layernorm", "features/norm"),
    ("classifier", "output"),
]
_RULES: dict[str, Rules] = {
    "swin": _SWIN,
    "swinv2": _SWIN,
    "vit": [
        *within("embeddings", "features", _VIT_ENDS | {"patch_embeddings.projection": "patches"}),
        *within("encoder.layer.{u}", "features/unit{u+}", _VIT_UNIT),
        ("embeddings.patch_embedding", "features/patches"),
        *within("encoder.layers.{u}", "features/unit{u+}", _SIGLIP_UNIT),
        *within("head", "features/pool", _SIGLIP_POOL),
        ("post_layernorm", "features/norm"),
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
    arrays = _siglip_as_vit(arrays) if _SIGLIP_POSITIONS in arrays else arrays
    weights = from_torch(arrays, _RULES.get(family, []))
    if family == "swinv2":  # its keys have no bias
        weights = {re.sub("(query|value)/bias$", r"\1_bias", name): array for name, array in weights.items()}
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


def _siglip_as_vit(arrays: Weights) -> Weights:
    """Its pooling has one layer for the query, keys and values. Its classifier takes a mean, and leaves that unused."""
    has_classifier = "classifier.weight" in arrays
    arrays = {key: array for key, array in arrays.items() if not (has_classifier and key.startswith("head."))}
    arrays["embeddings.position_embeddings"] = arrays.pop(_SIGLIP_POSITIONS)[None]
    for kind in ("weight", "bias"):
        if (joined := arrays.pop(f"head.attention.in_proj_{kind}", None)) is not None:
            arrays[f"head.query.{kind}"], arrays[f"head.key_value.{kind}"] = np.split(joined, [len(joined) // 3])
    return arrays
