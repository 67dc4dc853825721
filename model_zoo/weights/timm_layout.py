"""Weights in timm's layout: under its names, with its axes and its heads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from model_zoo import registry
from model_zoo.weights.model_file import Weights
from model_zoo.weights.renaming import from_torch, to_torch
from model_zoo.weights.timm_rules import timm_rules

# What transformers, DistributedDataParallel and torch.compile put before the names of a model that they wrap.
_WRAPPERS = re.compile(r"^((timm_model|module|_orig_mod)\.)+")
_FOR_PRETRAINING = ("mask_token", "AuxLogits.")
# By the model's name, what has more axes in timm: dense layers that it runs as convolutions, and channels' scales.
_UNIT_AXES = {
    r"vgg": r"pre_logits\.fc\d",
    r"^convnext.*_(atto|femto|pico|nano|hnf)": r"mlp\.fc\d",
    r"^(pool|conv)former": r"mlp\.fc\d|pwconv\d",
    r"^caformer": r"stages\.[01]\..*(mlp\.fc|pwconv)\d",
    r"^coatne": r"\d\.(mlp\.fc\d|attn\.qkv|attn\.proj)",
    r"^maxxvit": r"conv\.mlp\.fc\d",
    r"^fastvit": r"mlp\.fc\d|gamma",
    r"^resnetv2": r"head\.fc",
    r"nfnet|^nf_": r"\.gain",
    r"^mobilevitv2": r"mlp\.fc\d|attn\.\w+",
}
# By the family, the heads that are a BatchNorm and a dense layer in timm. A second one learnt from a teacher.
_NORMALISED_HEADS = {
    "repvit": [("head.head.bn", "head.head.l"), ("head.head_dist.bn", "head.head_dist.l")],
    "efficientvit_msra": [("head.bn", "head.linear")],
}
_EPSILON = 1e-5
_NORM_OF_NO_EFFECT = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1 - _EPSILON}


def from_timm(arrays: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = {_WRAPPERS.sub("", key): array for key, array in arrays.items()}
    arrays = {key: array for key, array in arrays.items() if not key.startswith(_FOR_PRETRAINING)}
    for key in _with_unit_axes(arrays, model):
        arrays[key] = arrays[key].reshape((len(arrays[key]), -1) if key.endswith("weight") else -1)
    if heads := _NORMALISED_HEADS.get(registry.find(model).family or ""):
        arrays = _with_one_head(arrays, heads)
    for kind in ("weight", "bias"):  # a distilled DeiT gives the mean of its two heads
        first, second = arrays.get(f"head.{kind}"), arrays.get(f"head_dist.{kind}")
        if first is not None and second is not None and first.shape == second.shape:
            arrays[f"head.{kind}"] = (np.concatenate([first, second], -1) if kind == "weight" else first + second) / 2
            del arrays[f"head_dist.{kind}"]
    return from_torch(arrays, timm_rules(model, options, arrays))


def to_timm(weights: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = to_torch(weights, timm_rules(model, options, weights))
    for key in _with_unit_axes(arrays, model):
        side = 7 if key == "pre_logits.fc1.weight" else 1
        first = arrays[key].shape if key.endswith(".gain") else arrays[key].shape[:-1]
        arrays[key] = arrays[key].reshape(*first, -1, side, side)
    if "head.weight" in arrays and (heads := _NORMALISED_HEADS.get(registry.find(model).family or "")):
        arrays = _with_normalised_heads(arrays, heads)
    if "dist_token" in arrays and "head.weight" in arrays:
        arrays["head.weight"], arrays["head_dist.weight"] = np.split(2 * arrays["head.weight"], 2, 1)
        arrays["head_dist.bias"] = arrays["head.bias"]
    return arrays


def _with_unit_axes(arrays: Weights, model: str) -> list[str]:
    keys = next((keys for models, keys in _UNIT_AXES.items() if re.search(models, model)), None)
    return [key for key in arrays if keys and re.search(rf"({keys})(\.weight)?$", key)]


def _with_one_head(arrays: Weights, heads: Sequence[tuple[str, str]]) -> Weights:
    """The mean of heads that are a BatchNorm and a dense layer each, as one dense layer named `head`."""
    arrays, layers = dict(arrays), []
    for norm, dense in heads:
        keys = [f"{norm}.{kind}" for kind in _NORM_OF_NO_EFFECT] + [f"{dense}.weight", f"{dense}.bias"]
        if not arrays.keys() >= set(keys):
            return arrays  # it is headless, or the strict load will name what is wrong
        gamma, beta, mean, variance, kernel, bias = (arrays.pop(key) for key in keys)
        arrays.pop(f"{norm}.num_batches_tracked", None)
        scale = gamma / np.sqrt(variance + _EPSILON)
        layers.append((kernel * scale, bias + kernel @ (beta - mean * scale)))
    kernels, biases = zip(*layers, strict=True)
    return arrays | {"head.weight": np.mean(kernels, 0), "head.bias": np.mean(biases, 0)}


def _with_normalised_heads(arrays: Weights, heads: Sequence[tuple[str, str]]) -> Weights:
    """A copy of the dense layer `head` for each of these, behind a BatchNorm that changes nothing."""
    arrays = dict(arrays)
    kernel, bias = arrays.pop("head.weight"), arrays.pop("head.bias")
    for norm, dense in heads:
        arrays |= {f"{norm}.{kind}": np.full(kernel.shape[1], n, np.float32) for kind, n in _NORM_OF_NO_EFFECT.items()}
        arrays |= {
            f"{norm}.num_batches_tracked": np.zeros((), np.int64),
            f"{dense}.weight": kernel,
            f"{dense}.bias": bias,
        }
    return arrays
