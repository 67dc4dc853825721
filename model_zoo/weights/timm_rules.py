"""timm's names for each family's variables. The same rules read its files and write them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from model_zoo import registry
from model_zoo.families.vit_table import Vit, vit_table
from model_zoo.weights.renaming import Rules, within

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
_MLP = {"mlp.fc{n}": "fc{n}"}
_EXCITATION = {"se.fc{n}": "se/conv{n}/conv"}
_ATTENTION = {"qkv": "qkv", "proj": "proj", "q_bias": "query_bias", "v_bias": "value_bias"}
_ATTENTION |= {"relative_position_bias_table": "position_table"}
_BLOCK, _DOWN = "stages.{s}.blocks.{u}", ("stages.{s}.downsample", "features/stage{s+}/down")


def timm_rules(model: str, options: Mapping[str, Any], names: Names) -> Rules:
    match family := registry.find(model).family:
        case "vit" | "eva":
            known = {name: value for name, value in options.items() if hasattr(Vit, name)}
            return _vit(replace(vit_table(family)[model], **known), family)
        case "beit":
            return _vit(Vit(final_norm="after_pool"), family)
        case "swin" | "swinv2":
            return _swin()
        case "metaformer":
            return _metaformer(model)
        case "maxvit" | "coatnet":
            return _maxvit(family)
        case "fastvit":
            return _fastvit()
        case "repvit":
            return _repvit()
        case "tiny_vit":
            return _tiny_vit()
        case "mobilevit":
            return _mobilevit("v2" in model)
        case "efficientvit_mit":
            return _efficientvit_mit(names)
        case "efficientvit_msra":
            return _efficientvit_msra()
        case "resnetv2":
            return _resnetv2()
        case "nfnet":
            return _nfnet(model)
        case "inception":
            return _inception()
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


def _conv_bns(modules: dict[str, str], conv: str = "conv", norm: str = "bn") -> dict[str, str]:
    """The layers of modules that each hold a convolution and a BatchNorm, under these two names."""
    return dict(rule for key, path in modules.items() for rule in _conv_bn(f"{key}.{conv}", f"{key}.{norm}", path))


def _inside(theirs: str, ours: str, layers: dict[str, str]) -> dict[str, str]:
    return dict(within(theirs, ours, layers))


def _vit(shape: Vit, family: str) -> Rules:
    ends = {"cls_token": "class_token", "dist_token": "distillation_token", "reg_token": "registers"}
    ends |= {"pos_embed": "positions", "patch_embed.proj": "patches", "norm_pre": "pre/norm"}
    ends["patch_embed.norm"] = "patches/norm"
    ends["fc_norm" if shape.final_norm == "after_pool" else "norm"] = "norm"
    mlp = {"mlp.fc1_x" if shape.mlp == "swiglu" else "mlp.fc1": "fc1", "mlp.fc1_g": "gate", "mlp.fc2": "fc2"}
    unit = mlp | {"norm1": "norm1", "norm2": "norm2", "mlp.norm": "norm3"}
    unit |= {(f"ls{n}.gamma" if family == "vit" else f"gamma_{n}"): f"scale{n}" for n in (1, 2)}
    attention = _ATTENTION | {"q_proj": "query", "k_proj": "key", "v_proj": "value", "norm": "norm"}
    pool = mlp | {"latent": "probe", "q": "query", "kv": "key_value", "proj": "proj", "norm": "norm"}
    return [
        *((theirs, f"features/{ours}") for theirs, ours in ends.items()),
        *within("blocks.{u}", "features/unit{u+}", unit),
        *within("blocks.{u}.attn", "features/unit{u+}/attn", attention),
        *within("attn_pool", "features/pool", pool),
        ("head", "output"),
    ]


def _swin() -> Rules:
    attention = _ATTENTION | {"logit_scale": "logit_scale", "cpb_mlp.0": "positions/fc1", "cpb_mlp.2": "positions/fc2"}
    return [
        *within("patch_embed", "features/init_block", {"proj": "conv", "norm": "norm"}),
        *within("layers.{s}.downsample", "features/stage{s+}/down", {"norm": "norm", "reduction": "fc"}),
        *within("layers.{s}.blocks.{u}", _UNIT, _MLP | {"norm{n}": "norm{n}"}),
        *within("layers.{s}.blocks.{u}.attn", f"{_UNIT}/attn", attention),
        ("norm", "features/norm"),
        ("head.fc", "output"),
    ]


def _metaformer(model: str) -> Rules:
    unit = _MLP | {"norm{n}": "norm{n}", "mlp.act": "act", "mlp.act.scale": "act/scale"}
    unit |= {"layer_scale{n}.scale": "scale{n}", "res_scale{n}.scale": "shortcut_scale{n}"}
    mixer = _ATTENTION | {"pwconv{n}": "fc{n}", "dwconv": "conv", "act1": "act", "act1.scale": "act/scale"}
    return [
        *within("stem", "features/init_block", {"conv": "conv", "norm": "norm"}),
        *within(*_DOWN, {"conv": "conv", "norm": "norm"}),
        *within(_BLOCK, _UNIT, unit),
        *within("stages.{s}.blocks.{u}.token_mixer", f"{_UNIT}/mixer", mixer),
        ("head.norm", "features/norm"),
        *within("head.fc", "output", {"fc1": "hidden", "norm": "norm"}),
        ("head.fc" if model.startswith("pool") else "head.fc.fc2", "output"),
    ]


def _maxvit(family: str) -> Rules:
    layers = {"shortcut.expand": "shortcut", "pre_norm": "norm0", "norm{n}": "norm{n}", "norm1.norm": "down/norm"}
    layers |= {"conv1_1x1": "conv1", "conv2_kxk": "conv2", "conv3_1x1": "conv3", "conv_dw": "dw_conv", "norm": "norm"}
    layers |= _MLP | _EXCITATION | {"se_early.fc{n}": "early_se/conv{n}/conv"}
    layers |= {"ls.gamma": "scale", "ls{n}.gamma": "scale{n}", "attn.qkv": "attn/qkv", "attn.proj": "attn/proj"}
    layers |= {"attn.rel_pos.mlp.fc{n}": "attn/positions/fc{n}"}
    layers |= {"attn.rel_pos.relative_position_bias_table": "attn/position_table"}
    parts = {".conv": "/conv", ".attn_block": "/window", ".attn_grid": "/grid"} if family == "maxvit" else {"": ""}
    return [
        *within("stem", "features/init_block", {"conv{n}": "conv{n}", "norm1": "norm1"}),
        *(rule for key in parts for rule in within(_BLOCK + key, _UNIT + parts[key], layers)),
        ("norm", "features/norm"),
        *within("head", "features", {"norm": "pooled/norm", "pre_logits.fc": "fc"}),
        ("head.fc", "output"),
    ]


def _fastvit() -> Rules:
    branches = _conv_bns({"conv_kxk.0": "filter", "conv_scale": "point"}) | {"identity": "identity/bn"}
    down = _inside("proj.0", "conv1", _conv_bns({"large_conv": "large", "small_conv": "small"}))
    down |= _inside("proj.1", "conv2", branches) | {"proj.0.se.fc{n}": "se/conv{n}/conv"}
    unit = (
        _MLP | _conv_bns({"mlp.conv": "dw_conv"}) | {"layer_scale.gamma": "scale", "layer_scale_{n}.gamma": "scale{n}"}
    )
    unit |= _inside("token_mixer", "mixer", {"norm.identity": "norm", "layer_scale.gamma": "scale"})
    unit |= _inside("token_mixer.mixer", "mixer", branches) | _inside("token_mixer", "attn", _ATTENTION)
    return [
        *within("stem.{n}", "features/init_block/conv{n+}", branches),
        *within(*_DOWN, down),
        ("stages.{s}.pos_emb.pos_enc", "features/stage{s+}/positions/conv"),
        *within(_BLOCK, _UNIT, unit | {"norm": "norm"}),
        *within("final_conv", "features/final_block/conv1", branches),
        *within("final_conv", "features/final_block", _EXCITATION),
        ("head.fc", "output"),
    ]


def _repvit() -> Rules:
    mixer = _conv_bns({"conv": "filter", "conv1": "point"}, "c") | {"conv1": "point", "bn": "bn"}
    unit = _inside("token_mixer", "mixer", mixer) | _conv_bns({"channel_mixer.conv{n}": "mlp/conv{n}"}, "c")
    down = _conv_bns(
        {"spatial_downsample": "dw_conv", "channel_downsample": "pw_conv", "ffn.conv{n}": "mlp/conv{n}"}, "c"
    )
    return [
        *_conv_bns({"stem.conv{n}": "features/init_block/conv{n}"}, "c").items(),
        *within(*_DOWN, down | _inside("pre_block", "first", unit)),
        *within(_BLOCK, _UNIT, unit | _EXCITATION),
        ("head", "output"),
    ]


def _tiny_vit() -> Rules:
    numbered = _conv_bns({"conv{n}": "conv{n}"})
    unit = numbered | _MLP | _conv_bns({"local_conv": "dw_conv"}) | {"mlp.norm": "norm"}
    attention = {"qkv": "qkv", "proj": "proj", "norm": "norm", "attention_biases": "position_table"}
    return [
        *within("patch_embed", "features/init_block", numbered),
        *within(*_DOWN, numbered),
        *within(_BLOCK, _UNIT, unit | _inside("attn", "attn", attention)),
        ("head.norm", "features/norm"),
        ("head.fc", "output"),
    ]


def _mobilevit(is_v2: bool) -> Rules:
    unit = _conv_bns({"conv1_1x1": "exp_conv", "conv2_kxk": "dw_conv", "conv3_1x1": "pw_conv"})
    unit |= _conv_bns({"conv_kxk": "local", "conv_proj": "proj", "conv_fusion": "fusion"})
    attention = {"qkv_proj": "qkv", "out_proj": "proj"} if is_v2 else _ATTENTION
    layer = _MLP | {"norm{n}": "norm{n}"} | _inside("attn", "attn", attention)
    unit |= {"conv_1x1": "widen", "norm": "norm"} | _inside("transformer.{t}", "layer{t+}", layer)
    return [
        *_conv_bns({"stem": "features/init_block", "final_conv": "features/final_block"}).items(),
        *within("stages.{s}.{u}", _UNIT, unit),
        ("head.fc", "output"),
    ]


def _efficientvit_mit(names: Names) -> Rules:
    conv_bns = partial(_conv_bns, norm="norm")
    bottleneck = conv_bns({"inverted_conv": "exp_conv", "depth_conv": "dw_conv", "point_conv": "pw_conv"})
    layers = bottleneck | conv_bns({"spatial_conv": "fused_conv", "conv{n}": "conv{n}"})
    attention = {"qkv.conv": "qkv", "aggreg.0.0": "gather", "aggreg.0.1": "mix"} | conv_bns({"proj": "proj"})
    # A unit with attention has its convolutions one level further down.
    attending = (found for name in names if (found := re.match(r"features/stage(\d+)/unit(\d+)/attn/qkv", name)))
    return [
        *(
            rule
            for each in attending
            for rule in within(
                f"stages.{int(each[1]) - 1}.blocks.{int(each[2]) - 1}.local_module.main",
                each[0].removesuffix("/attn/qkv"),
                bottleneck,
            )
        ),
        *conv_bns({"stem.in_conv": "features/init_block/conv", "head.in_conv": "features/final_block"}).items(),
        *within("stem.res0.main", "features/init_block", layers),
        *within(f"{_BLOCK}.main", _UNIT, layers),
        *within(f"{_BLOCK}.local_module.main", _UNIT, layers),
        *within(f"{_BLOCK}.context_module.main", f"{_UNIT}/attn", attention),
        *within("head.classifier", "features", {"0": "fc", "1": "norm"}),
        ("head.classifier.4", "output"),
    ]


def _efficientvit_msra() -> Rules:
    def local(filtering: str, mlp: str, path: str) -> dict[str, str]:
        return _conv_bns({f"{filtering}.m": f"{path}/dw_conv", mlp + ".m.pw{n}": path + "/mlp/conv{n}"})

    numbered = _conv_bns({"conv{n}": "conv{n}"})
    attention = _conv_bns({"qkvs.{n}": "head{n+}/qkv", "dws.{n}": "head{n+}/dw_conv", "proj.1": "proj"})
    unit = _inside("mixer.m.attn", "attn", attention | {"attention_biases": "position_table"})
    return [
        *within("patch_embed", "features/init_block", numbered),
        *within(*_DOWN, local("res1.0", "res1.1", "before") | local("res2.0", "res2.1", "after")),
        *within(f"{_DOWN[0]}.patchmerge", _DOWN[1], numbered | _EXCITATION),
        *within(_BLOCK, _UNIT, unit | local("dw0", "ffn0", "before") | local("dw1", "ffn1", "after")),
        ("head", "output"),
    ]


def _resnetv2() -> Rules:
    layers = {"conv": "conv", "conv{n}": "conv{n}", "norm{n}": "norm{n}", "norm{n}.v": "norm{n}/slope"}
    return [
        *within("stem", "features/init_block", layers),
        *within(_BLOCK, _UNIT, layers | {"downsample.conv": "shortcut"}),
        ("norm", "features/norm"),
        ("norm.v", "features/norm/slope"),
        ("head.fc", "output"),
    ]


def _nfnet(model: str) -> Rules:
    layers = {"conv": "conv", "conv{n}": "conv{n}", "conv2b": "conv2b", "downsample.conv": "shortcut"}
    convolutions = [
        *within("stem", "features/init_block", layers),
        *within("stages.{s}.{u}", _UNIT, layers),
        ("final_conv", "features/final_block"),
    ]
    gate = "attn" if "regnet" in model else "attn_last"
    others = {gate + ".fc{n}": "se/conv{n}/conv", "attn_last.conv": "eca", "skipinit_gain": "scale"}
    return [
        *convolutions,
        *((f"{theirs}.gain", f"{ours}/gain") for theirs, ours in convolutions),
        *within("stages.{s}.{u}", _UNIT, others),
        ("head.fc", "output"),
    ]


def _inception() -> Rules:
    """timm names a branch for its kernels, and numbers its convolutions only if it has several."""
    fine, factorised = ("1x1", "5x5_", "3x3dbl_", "_pool"), ("1x1", "7x7_", "7x7dbl_", "_pool")
    coarse = ("1x1", "3x3_", "3x3dbl_", "_pool")
    stages: list[Mapping[str, tuple[str, ...]]] = [
        dict.fromkeys(("5b", "5c", "5d"), fine),
        {"6a": ("3x3", "3x3dbl_"), **dict.fromkeys(("6b", "6c", "6d", "6e"), factorised)},
        {"7a": ("3x3_", "7x7x3_"), "7b": coarse, "7c": coarse},
    ]
    stem = ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")
    modules = {f"Conv2d_{name}": f"features/init_block/conv{number}" for number, name in enumerate(stem, 1)}
    for stage, units in enumerate(stages, 1):
        for unit, (name, branches) in enumerate(units.items(), 1):
            for number, branch in enumerate(branches, 1):
                theirs, ours = f"Mixed_{name}.branch{branch}", f"features/stage{stage}/unit{unit}/branch{number}/conv"
                ends = ("{n}", "{n}a", "{n}b") if branch.endswith("_") else ("",)
                modules |= {theirs + end: ours + (end or "1") for end in ends}
    return [*_conv_bns(modules).items(), ("fc", "output")]


def _convnext(model: str) -> Rules:
    stem = {"0": "conv", "1": "conv2", "2": "norm"} if model.endswith("_ols") else {"0": "conv", "1": "norm"}
    unit = {"conv_dw": "conv", "norm": "norm", "mlp.fc1": "fc1", "mlp.grn": "grn", "mlp.fc2": "fc2", "gamma": "scale"}
    return [
        *within("stem", "features/init_block", stem),
        *within(*_DOWN, {"0": "norm", "1": "conv"}),
        *within(_BLOCK, _UNIT, unit),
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
