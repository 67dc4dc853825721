"""timm's and transformers' variable names and axis order, turned into this package's.

A name that is not understood stays as it is, so that the strict load refuses it.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from model_zoo.weights.model_file import Weights

# A pattern for a layer's name, and its path here. The first rule that matches counts.
# In a path, {1} is the first group, and {1+} that number plus one.
Rules = Sequence[tuple[str, str]]

_UNIT = "features/stage{1}/unit{2+}"
_RESNET_UNITS: Rules = [
    (r"layer(\d)\.(\d+)\.(conv|bn)(\d)", _UNIT + "/body/conv{4}/{3}"),
    (r"layer(\d)\.(\d+)\.se\.fc(\d)", _UNIT + "/se/conv{3}/conv"),
    (r"layer(\d)\.(\d+)\.downsample\.0", _UNIT + "/identity_conv/conv"),
    (r"layer(\d)\.(\d+)\.downsample\.1", _UNIT + "/identity_conv/bn"),
    ("fc", "output"),
]
_RESNET: Rules = [("(conv|bn)1", "features/init_block/conv/{1}"), *_RESNET_UNITS]
_DEEP_STEM = {"conv1.0": "1/conv", "conv1.1": "1/bn", "conv1.3": "2/conv", "conv1.4": "2/bn", "conv1.6": "3/conv"}
_SENET: Rules = [
    *((re.escape(layer), f"features/init_block/conv{path}") for layer, path in _DEEP_STEM.items()),
    ("bn1", "features/init_block/conv3/bn"),
    *_RESNET_UNITS,
]
_DENSENET: Rules = [
    (r"features\.conv0", "features/init_block/conv"),
    (r"features\.norm0", "features/init_block/bn"),
    (r"features\.denseblock(\d)\.denselayer(\d+)\.conv(\d)", "features/stage{1}/unit{2}/conv{3}/conv"),
    (r"features\.denseblock(\d)\.denselayer(\d+)\.norm(\d)", "features/stage{1}/unit{2}/conv{3}/bn"),
    (r"features\.transition(\d)\.conv", "features/stage{1+}/trans{1+}/conv/conv"),
    (r"features\.transition(\d)\.norm", "features/stage{1+}/trans{1+}/conv/bn"),
    (r"features\.norm5", "features/post_activ/bn"),
    ("classifier", "output"),
]
_CONVNEXT: Rules = [
    (r"stem\.0", "features/init_block/conv"),
    (r"stem\.1", "features/init_block/norm"),
    (r"stages\.(\d)\.downsample\.0", "features/stage{1+}/down/norm"),
    (r"stages\.(\d)\.downsample\.1", "features/stage{1+}/down/conv"),
    (r"stages\.(\d)\.blocks\.(\d+)\.(?:mlp\.)?(conv|norm|fc1|fc2)(?:_dw)?", "features/stage{1+}/unit{2+}/{3}"),
    (r"stages\.(\d)\.blocks\.(\d+)\.gamma", "features/stage{1+}/unit{2+}/scale"),
    (r"head\.norm", "features/norm"),
    (r"head\.fc", "output"),
]
_VIT: Rules = [
    ("cls_token", "features/class_token"),
    ("pos_embed", "features/positions"),
    (r"patch_embed\.proj", "features/patches"),
    (r"blocks\.(\d+)\.attn\.(qkv|proj)", "features/unit{1+}/attn/{2}"),
    (r"blocks\.(\d+)\.(?:mlp\.)?(norm\d|fc\d)", "features/unit{1+}/{2}"),
    ("norm", "features/norm"),
    ("head", "output"),
]
_LAYER = r"vit\.encoder\.layer\.(\d+)\."
_GOOGLE_VIT: Rules = [
    (r"vit\.embeddings\.cls_token", "features/class_token"),
    (r"vit\.embeddings\.position_embeddings", "features/positions"),
    (r"vit\.embeddings\.patch_embeddings\.projection", "features/patches"),
    (_LAYER + r"attention\.attention\.(query|key|value)", "features/unit{1+}/attn/{2}"),
    (_LAYER + r"attention\.output\.dense", "features/unit{1+}/attn/proj"),
    (_LAYER + r"intermediate\.dense", "features/unit{1+}/fc1"),
    (_LAYER + r"output\.dense", "features/unit{1+}/fc2"),
    (_LAYER + "layernorm_before", "features/unit{1+}/norm1"),
    (_LAYER + "layernorm_after", "features/unit{1+}/norm2"),
    (r"vit\.layernorm", "features/norm"),
    ("classifier", "output"),
]
_NORM_KINDS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def from_timm(arrays: Weights, family: str) -> Weights:
    rules = _RULES.get(family, lambda _: _RESNET)(arrays)
    if family == "vgg":  # its first dense layers are stored as convolutions over the whole map
        arrays = {key: each.reshape(len(each), -1) if _is_pre_logits(key) else each for key, each in arrays.items()}
    return _renamed(arrays, rules)


def from_transformers_vit(arrays: Weights) -> Weights:
    weights = _renamed(arrays, _GOOGLE_VIT)
    for name in [name for name in weights if "/attn/query/" in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in weights for part in parts):
            weights[name.replace("query", "qkv")] = np.concatenate([weights.pop(part) for part in parts], -1)
    return weights


def _renamed(arrays: Weights, rules: Rules) -> Weights:
    weights = {}
    for key, array in arrays.items():
        layer, _, kind = key.rpartition(".")
        if kind == "num_batches_tracked":
            continue
        if kind not in _NORM_KINDS:  # a variable that belongs to no layer
            weights[_path(key, rules)] = array
        elif re.search(r"/(bn|norm\d?)$", path := _path(layer, rules)):
            weights[f"{path}/{_NORM_KINDS[kind]}"] = array
        else:
            own = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
            weights[f"{path}/{kind.replace('weight', 'kernel')}"] = np.ascontiguousarray(own)
    return weights


def _path(layer: str, rules: Rules) -> str:
    for pattern, path in rules:
        if match := re.fullmatch(pattern, layer):
            for number, text in enumerate(match.groups(), 1):
                following = str(int(text) + 1) if text.isdigit() else text
                path = path.replace(f"{{{number}}}", text).replace(f"{{{number}+}}", following)
            return path
    return layer


def _is_pre_logits(key: str) -> bool:
    return key.startswith("pre_logits.") and key.endswith(".weight")


def _vgg_rules(arrays: Weights) -> Rules:
    """timm numbers all layers in one sequence, where a pooling leaves a wider gap between convolutions."""
    rules = [(r"pre_logits\.(fc\d)", "features/{1}"), (r"head\.fc", "output")]
    matches = [re.fullmatch(r"features\.(\d+)\.weight", key) for key, array in arrays.items() if array.ndim == 4]
    numbers = sorted(int(match[1]) for match in matches if match)
    gap = 3 if "features.1.weight" in arrays else 2
    stage = unit = 0
    for number in numbers:
        stage, unit = (stage, unit + 1) if number - gap in numbers else (stage + 1, 1)
        path = f"features/stage{stage}/unit{unit}"
        rules += [(rf"features\.{number}", f"{path}/conv"), (rf"features\.{number + 1}", f"{path}/bn")]
    return rules


def _inverted_residual_rules(arrays: Weights, place: Callable[[int, int], str], stem: str, last: str) -> Rules:
    rules = [("conv_stem", f"{stem}/conv"), ("bn1", f"{stem}/bn"), ("conv_head", f"{last}/conv"), ("bn2", f"{last}/bn")]
    rules.append(("classifier", "output"))
    for stage, index in {match.groups() for key in arrays if (match := re.match(r"blocks\.(\d+)\.(\d+)\.", key))}:
        block, unit = rf"blocks\.{stage}\.{index}\.", place(int(stage), int(index))
        layers = {"conv_dw": "dw_conv", "conv_pw": "pw_conv"}
        if f"blocks.{stage}.{index}.conv_pwl.weight" in arrays:
            layers = {"conv_pw": "exp_conv", "conv_dw": "dw_conv", "conv_pwl": "pw_conv"}
        for number, (theirs, ours) in enumerate(layers.items(), 1):
            rules += [(block + theirs, f"{unit}/{ours}/conv"), (f"{block}bn{number}", f"{unit}/{ours}/bn")]
        rules += [
            (block + r"se\.conv_reduce", f"{unit}/se/conv1/conv"),
            (block + r"se\.conv_expand", f"{unit}/se/conv2/conv"),
        ]
    return [(pattern, path if path == "output" else f"features/{path}") for pattern, path in rules]


def _efficientnet_rules(arrays: Weights) -> Rules:
    return _inverted_residual_rules(
        arrays, lambda stage, index: f"stage{stage + 1}/unit{index + 1}", "init_block", "final_block"
    )


def _mnasnet_rules(arrays: Weights) -> Rules:
    """Here a stage is all units of one resolution, so timm's fourth and fifth are one."""
    fourth = sum(bool(re.fullmatch(r"blocks\.3\.\d+\.conv_dw\.weight", key)) for key in arrays)

    def place(stage: int, index: int) -> str:
        ends = {0: "init_block/conv2", 6: "final_block/conv1"}
        return ends.get(stage) or f"stage{stage - (stage >= 4)}/unit{index + 1 + fourth * (stage == 4)}"

    return _inverted_residual_rules(arrays, place, "init_block/conv1", "final_block/conv2")


_RULES: dict[str, Callable[[Weights], Rules]] = {
    "senet": lambda _: _SENET,
    "densenet": lambda _: _DENSENET,
    "convnext": lambda _: _CONVNEXT,
    "vit": lambda _: _VIT,
    "vgg": _vgg_rules,
    "mnasnet": _mnasnet_rules,
    "efficientnet": _efficientnet_rules,
}
