"""Weights in timm's layout: under its names, with its axes and its heads."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from model_zoo.weights.model_file import Weights
from model_zoo.weights.renaming import from_torch, to_torch
from model_zoo.weights.timm_rules import timm_rules

# What transformers, DistributedDataParallel and torch.compile put before the names of a model that they wrap.
_WRAPPERS = re.compile(r"^((timm_model|module|_orig_mod)\.)+")
# By the model's name, the dense layers that timm runs as convolutions.
_DENSE_AS_CONV = {
    r"vgg": r"pre_logits\.fc\d",
    r"^convnext.*_(atto|femto|pico|nano|hnf)": r"mlp\.fc\d",
    r"^(pool|conv)former": r"mlp\.fc\d|pwconv\d",
    r"^caformer": r"stages\.[01]\..*(mlp\.fc|pwconv)\d",
    r"^coatne": r"\d\.(mlp\.fc\d|attn\.qkv|attn\.proj)",
    r"^maxxvit": r"conv\.mlp\.fc\d",
}


def from_timm(arrays: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = {_WRAPPERS.sub("", key): array for key, array in arrays.items()}
    arrays.pop("mask_token", None)  # only pretraining uses it
    arrays |= {key: arrays[key].reshape(len(arrays[key]), -1) for key in _dense_as_conv(arrays, model)}
    for kind in ("weight", "bias"):  # a distilled DeiT gives the mean of its two heads
        first, second = arrays.get(f"head.{kind}"), arrays.get(f"head_dist.{kind}")
        if first is not None and second is not None and first.shape == second.shape:
            arrays[f"head.{kind}"] = (np.concatenate([first, second], -1) if kind == "weight" else first + second) / 2
            del arrays[f"head_dist.{kind}"]
    return from_torch(arrays, timm_rules(model, options, arrays))


def to_timm(weights: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = to_torch(weights, timm_rules(model, options, weights))
    for key in _dense_as_conv(arrays, model):
        side = 7 if key == "pre_logits.fc1.weight" else 1
        arrays[key] = arrays[key].reshape(len(arrays[key]), -1, side, side)
    if "dist_token" in arrays and "head.weight" in arrays:
        arrays["head.weight"], arrays["head_dist.weight"] = np.split(2 * arrays["head.weight"], 2, 1)
        arrays["head_dist.bias"] = arrays["head.bias"]
    return arrays


def _dense_as_conv(arrays: Weights, model: str) -> list[str]:
    layers = next((layers for models, layers in _DENSE_AS_CONV.items() if re.search(models, model)), None)
    return [key for key in arrays if layers and re.search(rf"({layers})\.weight$", key)]
