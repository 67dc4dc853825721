"""timm's names for each family's variables. The same rules read its files and write them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from model_zoo import registry
from model_zoo.families.vit_table import Vit, vit_table
from model_zoo.weights.model_file import Weights
from model_zoo.weights.renaming import Rules, from_torch, to_torch, within

# The names of a file's variables, in either layout. Some rules depend on which layers there are.
Names = Collection[str]

_UNIT = "features/stage{s+}/unit{u+}"
_VGG_DEPTHS = {"11": (1, 1, 2, 2, 2), "13": (2, 2, 2, 2, 2), "16": (2, 2, 3, 3, 3), "19": (2, 2, 4, 4, 4)}
_MNASNET_DEPTHS = {"b1": (1, 3, 3, 3, 2, 4, 1), "a1": (1, 2, 3, 4, 2, 3, 1), "small": (1, 1, 2, 4, 3, 3, 1)}
# The convolutions of each kind of unit, in order. A kind comes before those whose layers it includes.
_MBCONV_KINDS = (
    {"conv_pw": "exp_conv", "conv_dw": "dw_conv", "conv_pwl": "pw_conv"},
    {"conv_dw": "dw_conv", "conv_pw": "pw_conv"},
    {"conv_exp": "exp_conv", "conv_pwl": "pw_conv"},
    {"conv": "conv"},
)
# What transformers, DistributedDataParallel and torch.compile put before the names of a model that they wrap.
_WRAPPERS = re.compile(r"^((timm_model|module|_orig_mod)\.)+")
_DENSE_AS_CONV = re.compile(r"(pre_logits|mlp)\.fc\d\.weight$")


def from_timm(arrays: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = {_WRAPPERS.sub("", key): array for key, array in arrays.items()}
    arrays.pop("mask_token", None)  # only pretraining uses it
    arrays |= {key: array.reshape(len(array), -1) for key, array in arrays.items() if _DENSE_AS_CONV.search(key)}
    for kind in ("weight", "bias"):  # a distilled DeiT gives the mean of its two heads
        first, second = arrays.get(f"head.{kind}"), arrays.get(f"head_dist.{kind}")
        if first is not None and second is not None and first.shape == second.shape:
            arrays[f"head.{kind}"] = (np.concatenate([first, second], -1) if kind == "weight" else first + second) / 2
            del arrays[f"head_dist.{kind}"]
    return from_torch(arrays, _rules(model, options, arrays))


def to_timm(weights: Weights, model: str, options: Mapping[str, Any]) -> Weights:
    arrays = to_torch(weights, _rules(model, options, weights))
    if re.search("vgg|convnext.*_(atto|femto|pico|nano|hnf)", model):  # timm runs their dense layers as convolutions
        for key in filter(_DENSE_AS_CONV.search, arrays):
            side = 7 if key == "pre_logits.fc1.weight" else 1
            arrays[key] = arrays[key].reshape(len(arrays[key]), -1, side, side)
    if "dist_token" in arrays and "head.weight" in arrays:
        arrays["head.weight"], arrays["head_dist.weight"] = np.split(2 * arrays["head.weight"], 2, 1)
        arrays["head_dist.bias"] = arrays["head.bias"]
    return arrays


def _rules(model: str, options: Mapping[str, Any], names: Names) -> Rules:
    match family := registry.find(model).family:
        case "vit" | "eva":
            known = {name: value for name, value in options.items() if hasattr(Vit, name)}
            return _vit(replace(vit_table(family)[model], **known), family)
        case "convnext":
            return _convnext(model)
        case "regnet":
            return _regnet()
        case "densenet":
            return _densenet()
        case "vgg":
            return _vgg(model)
        case "mnasnet":
            return _mnasnet(model, names)
        case "efficientnet" | "efficientnetv2" | "mobilenet_timm" | "mobilenetv4":
            return _efficientnet(names)
    return _resnet(names)


def _conv_bn(conv: str, norm: str, path: str) -> Rules:
    return [(conv, f"{path}/conv"), (norm, f"{path}/bn")]


def _vit(shape: Vit, family: str) -> Rules:
    ends = {"cls_token": "class_token", "dist_token": "distillation_token", "reg_token": "registers"}
    ends |= {"pos_embed": "positions", "patch_embed.proj": "patches", "norm_pre": "pre/norm"}
    ends["fc_norm" if shape.final_norm == "after_pool" else "norm"] = "norm"
    mlp = {"mlp.fc1_x" if shape.mlp == "swiglu" else "mlp.fc1": "fc1", "mlp.fc1_g": "gate", "mlp.fc2": "fc2"}
    unit = mlp | {"norm1": "norm1", "norm2": "norm2", "mlp.norm": "norm3"}
    unit |= {(f"gamma_{n}" if family == "eva" else f"ls{n}.gamma"): f"scale{n}" for n in (1, 2)}
    attention = {"qkv": "qkv", "q_proj": "query", "k_proj": "key", "v_proj": "value", "norm": "norm", "proj": "proj"}
    attention |= {"q_bias": "query_bias", "v_bias": "value_bias"}
    pool = mlp | {"latent": "probe", "q": "query", "kv": "key_value", "proj": "proj", "norm": "norm"}
    return [
        *((theirs, f"features/{ours}") for theirs, ours in ends.items()),
        *within("blocks.{u}", "features/unit{u+}", unit),
        *within("blocks.{u}.attn", "features/unit{u+}/attn", attention),
        *within("attn_pool", "features/pool", pool),
        ("head", "output"),
    ]


def _convnext(model: str) -> Rules:
    stem = {"0": "conv", "1": "conv2", "2": "norm"} if model.endswith("_ols") else {"0": "conv", "1": "norm"}
    unit = {"conv_dw": "conv", "norm": "norm", "mlp.fc1": "fc1", "mlp.grn": "grn", "mlp.fc2": "fc2", "gamma": "scale"}
    return [
        *within("stem", "features/init_block", stem),
        *within("stages.{s}.downsample", "features/stage{s+}/down", {"0": "norm", "1": "conv"}),
        *within("stages.{s}.blocks.{u}", _UNIT, unit),
        ("norm_pre" if model.endswith("_hnf") else "head.norm", "features/norm"),
        ("head.pre_logits.fc", "features/fc"),
        ("head.fc", "output"),
    ]


def _resnet(names: Names) -> Rules:
    stem, layer, unit = "features/init_block", "layer{s}.{u}", "features/stage{s}/unit{u+}"
    rules = [("fc", "output"), *_conv_bn("maxpool.0", "maxpool.1", f"{stem}/pool")]
    if "conv1.0.weight" in names or f"{stem}/conv1/conv/kernel" in names:
        for number, norm in enumerate(("conv1.1", "conv1.4", "bn1")):
            rules += _conv_bn(f"conv1.{3 * number}", norm, f"{stem}/conv{number + 1}")
    else:
        rules += _conv_bn("conv1", "bn1", f"{stem}/conv")
    if any(".downsample.2." in name or "/pooled_conv/" in name for name in names):
        rules += _conv_bn(f"{layer}.downsample.1", f"{layer}.downsample.2", f"{unit}/pooled_conv")
    else:
        rules += _conv_bn(f"{layer}.downsample.0", f"{layer}.downsample.1", f"{unit}/identity_conv")
    layers = {"conv{n}": "body/conv{n}/conv", "bn{n}": "body/conv{n}/bn", "se.fc{n}": "se/conv{n}/conv"}
    return [*rules, *within(layer, unit, layers | {"se.conv": "eca"})]


def _regnet() -> Rules:
    unit = {"conv{n}.conv": "conv{n}/conv", "conv{n}.bn": "conv{n}/bn", "se.fc{n}": "se/conv{n}/conv"}
    unit |= {"downsample.conv": "identity_conv/conv", "downsample.bn": "identity_conv/bn"}
    return [
        *_conv_bn("stem.conv", "stem.bn", "features/init_block"),
        *within("s{s}.b{u}", "features/stage{s}/unit{u}", unit),
        ("head.fc", "output"),
    ]


def _densenet() -> Rules:
    layer, transition = "features.denseblock{s}.denselayer{u}", "features.transition{s}"
    return [
        *_conv_bn("features.conv0", "features.norm0", "features/init_block"),
        *_conv_bn(layer + ".conv{n}", layer + ".norm{n}", "features/stage{s}/unit{u}/conv{n}"),
        *(
            rule
            for stage in (1, 2, 3)
            for rule in _conv_bn(
                f"{transition.format(s=stage)}.conv",
                f"{transition.format(s=stage)}.norm",
                f"features/stage{stage + 1}/trans{stage + 1}/conv",
            )
        ),
        ("features.norm5", "features/post_activ/bn"),
        ("classifier", "output"),
    ]


def _vgg(model: str) -> Rules:
    """timm numbers all layers in one sequence, activations and poolings included."""
    rules, number = [("pre_logits.fc{n}", "features/fc{n}"), ("head.fc", "output")], 0
    for stage, depth in enumerate(_VGG_DEPTHS[re.sub(r"\D", "", model)], 1):
        for unit in range(1, depth + 1):
            rules += _conv_bn(f"features.{number}", f"features.{number + 1}", f"features/stage{stage}/unit{unit}")
            number += 3 if model.startswith("bn_") else 2
        number += 1
    return rules


def _mbconv(units: Iterable[tuple[str, str]], names: Names) -> Rules:
    """`units` has each one's name there and its path here."""
    rules = [("classifier", "output")]
    for block, unit in units:
        for kind in _MBCONV_KINDS:
            if all(f"{block}.{conv}.weight" in names or f"{unit}/{kind[conv]}/conv/kernel" in names for conv in kind):
                for number, (theirs, ours) in enumerate(kind.items(), 1):
                    rules += _conv_bn(f"{block}.{theirs}", f"{block}.bn{number}", f"{unit}/{ours}")
                rules += within(f"{block}.se", f"{unit}/se", {"conv_reduce": "conv1/conv", "conv_expand": "conv2/conv"})
                break
    return rules


def _efficientnet(names: Names) -> Rules:
    places = {(int(match[1]), int(match[2])) for name in names if (match := re.match(r"blocks\.(\d+)\.(\d+)", name))}
    places |= {(int(m[1]) - 1, int(m[2]) - 1) for name in names if (m := re.search(r"stage(\d+)/unit(\d+)", name))}
    units = [(f"blocks.{stage}.{index}", f"features/stage{stage + 1}/unit{index + 1}") for stage, index in places]
    has_late_norm = "norm_head.weight" in names or "features/pooled_block/bn/gamma" in names
    is_pooled_first = has_late_norm or not ("bn2.weight" in names or "features/final_block/bn/gamma" in names)
    last = ("norm_head", "features/pooled_block") if is_pooled_first else ("bn2", "features/final_block")
    v4 = {
        f"{layer}.{part}": f"{layer}/{part}"
        for layer in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
        for part in ("conv", "bn")
    }
    v4 |= {"layer_scale.gamma": "scale", "norm": "bn"}
    for part in ("query", "key", "value", "output"):
        layers = {"down_conv": "down/conv", "norm": "down/bn", "proj": "proj"}
        v4 |= {f"attn.{part}.{theirs}": f"{part}/{ours}" for theirs, ours in layers.items()}
    return [
        *_conv_bn("conv_stem", "bn1", "features/init_block"),
        *_mbconv(units, names),
        *within("blocks.{s}.{u}", _UNIT, v4),
        *_conv_bn("conv_head", *last),
    ]


def _mnasnet(model: str, names: Names) -> Rules:
    """Here a stage is all units of one resolution, so timm's fourth and fifth are one."""
    depths = _MNASNET_DEPTHS[model.removeprefix("mnasnet_")]
    units = [("blocks.0.0", "features/init_block/conv2"), ("blocks.6.0", "features/final_block/conv1")]
    for theirs, (stage, before) in enumerate([(1, 0), (2, 0), (3, 0), (3, depths[3]), (4, 0)], 1):
        units += [
            (f"blocks.{theirs}.{n}", f"features/stage{stage}/unit{before + n + 1}") for n in range(depths[theirs])
        ]
    return [
        *_conv_bn("conv_stem", "bn1", "features/init_block/conv1"),
        *_mbconv(units, names),
        *_conv_bn("conv_head", "bn2", "features/final_block/conv2"),
    ]
