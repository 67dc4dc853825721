"""The config.json and preprocessor_config.json that transformers saves beside its weights."""

import math
from dataclasses import asdict, replace
from typing import Any

from model_zoo.errors import UserError
from model_zoo.families.swin_table import SWINS
from model_zoo.families.vit_table import vit_table
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.classes import named_classes
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.table import NORMALISATIONS
from model_zoo.weights.timm_config import checked_count

Network = tuple[str, dict[str, Any]]  # the nearest name, and the options in which the checkpoint differs from it

_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "quick_gelu": "quick_gelu"}
_VITS = {
    "vit": "vit_{}_patch{}_{}",
    "dinov2": "vit_{}_patch14_dinov2",
    "dinov2_with_registers": "vit_{}_patch14_reg4_dinov2",
    "siglip": "vit_{}_patch{}_siglip_{}",
}
_VIT_SIZES = {192: "tiny", 384: "small", 768: "base", 1024: "large", 1280: "huge", 1536: "giant"}
_RESNETS = {
    "basic": {"resnet18": [2, 2, 2, 2], "resnet34": [3, 4, 6, 3]},
    "bottleneck": {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3], "resnet152": [3, 8, 36, 3]},
}
_CONVNEXTS = {"tiny": (96, 9), "small": (96, 27), "base": (128, 27), "large": (192, 27)}
_FILTERS = {2: "bilinear", 3: "bicubic"}
_WARPED_FROM = 384  # ConvNeXt's processor stretches images this large, and crops smaller ones


def describe(config: dict[str, Any], processor: dict[str, Any] | None) -> ModelInfo:
    has_head = any(name.endswith("ForImageClassification") for name in config.get("architectures") or ())
    if config["model_type"] in ("siglip", "siglip_vision_model"):  # only its image tower is read
        config = config | (config.get("vision_config") or {}) | {"model_type": "siglip"}
    kind = config["model_type"]
    _require(config, num_channels=3)
    if kind in _VITS:
        name, options = _vit(config, has_head)
    elif kind in ("convnext", "convnextv2"):
        name, options = _convnext(config)
    elif kind in ("swin", "swinv2"):
        name, options = _swin(config)
    elif kind == "resnet":
        name, options = _resnet(config)
    else:
        built = "ViT, DINOv2, SigLIP, Swin, ResNet and ConvNeXt"
        raise UserError(f"Of transformers' models, {built} are built here, and not {kind}.")
    labels = config.get("id2label") or {str(n): f"LABEL_{n}" for n in range(checked_count(config.get("num_labels", 2)))}
    classes = named_classes([str(labels[str(index)]) for index in range(len(labels))]) if has_head else ()
    steps = _preprocessing(processor, kind) if processor else _usual_preprocessing(config)
    return ModelInfo(name, classes, steps, options)


def _require(config: dict[str, Any], **values: Any) -> None:
    for key, value in values.items():
        if config.get(key, value) != value:
            raise UserError(f"{key} is {config[key]!r}, and only {value!r} is built here.")


def _vit(config: dict[str, Any], has_head: bool) -> Network:
    kind, table = config["model_type"], vit_table("vit")
    width, patch = config.get("hidden_size", 768), config.get("patch_size", 14 if "dinov2" in kind else 16)
    size = config.get("image_size", 224)
    rows, columns = (side // patch for side in ([size] * 2 if isinstance(size, int) else size))
    name = _VITS[kind].format(_VIT_SIZES.get(width), patch, size)
    name = name if name in table else _VITS[kind].format("base", 16, 224)
    if (activation := config.get("hidden_act", "gelu_new" if kind == "siglip" else "gelu")) not in _ACTIVATIONS:
        _require(config, hidden_act="gelu")
    shape = replace(
        table[name],
        width=width,
        depth=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", 12),
        mlp_width=int(width * config.get("mlp_ratio", 4))
        if "dinov2" in kind
        else config.get("intermediate_size", 3072),
        patch=patch,
        grid=rows,
        grid_columns=0 if columns == rows else columns,
        qkv="joined" if config.get("qkv_bias", True) else "joined_no_bias",
        mlp=_ACTIVATIONS[activation],
        layer_norm_epsilon=float(config.get("layer_norm_eps", 1e-12 if kind == "vit" else 1e-6)),
    )
    if kind == "vit":
        shape = replace(shape, interpolation="bicubic")
    elif has_head:
        shape = replace(shape, pool="mean" if kind == "siglip" else "token_and_mean")
    else:
        _require(config, vision_use_head=True)
    if kind == "dinov2_with_registers":
        shape = replace(shape, registers=config.get("num_register_tokens", 4))
    if config.get("use_swiglu_ffn"):  # two thirds as wide, so that it has as many weights
        shape = replace(shape, mlp="packed_swiglu", mlp_width=8 * math.ceil(shape.mlp_width * 2 // 3 / 8))
    return name, {key: value for key, value in asdict(shape).items() if value != getattr(table[name], key)}


def _swin(config: dict[str, Any]) -> Network:
    _require(config, hidden_act="gelu", mlp_ratio=4, qkv_bias=True, use_absolute_embeddings=False, layer_norm_eps=1e-5)
    size, depths = config.get("image_size", 224), config.get("depths", [2, 2, 6, 2])
    pretrained = config.get("pretrained_window_sizes") or []
    sizes = {
        "width": config.get("embed_dim", 96),
        "depths": depths,
        "heads": config.get("num_heads", [3, 6, 12, 24]),
        "windows": [config.get("window_size", 7)] * len(depths),
        "patch": config.get("patch_size", 4),
        "trained_size": [size] * 2 if isinstance(size, int) else size,
    }
    if is_v2 := config["model_type"] == "swinv2":
        sizes["pretrained_windows"] = pretrained[: len(depths)] if any(pretrained) else []

    def differences(name: str) -> dict[str, Any]:
        usual = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(SWINS[name]).items()}
        return {key: value or [0] * len(depths) for key, value in sizes.items() if value != usual[key]}

    name = min((name for name in SWINS if SWINS[name].is_v2 == is_v2), key=lambda name: len(differences(name)))
    return name, differences(name)


def _convnext(config: dict[str, Any]) -> Network:
    _require(config, hidden_act="gelu")
    kind = config["model_type"]
    widths, depths = config.get("hidden_sizes") or [96, 192, 384, 768], config.get("depths") or [3, 3, 9, 3]
    options: dict[str, Any] = {"final_epsilon": float(config.get("layer_norm_eps", 1e-12))}
    if config.get("patch_size", 4) != 4:
        options["patch"] = config["patch_size"]
    if kind == "convnext" and config.get("layer_scale_init_value", 1) <= 0:
        options["layer_scale"] = 0.0
    for size, (width, depth) in _CONVNEXTS.items():
        if (widths, depths) == ([width << stage for stage in range(4)], [3, 3, depth, 3]):
            return f"{kind}_{size}", options
    return f"{kind}_tiny", options | {"widths": widths, "depths": depths}


def _resnet(config: dict[str, Any]) -> Network:
    _require(config, hidden_act="relu", downsample_in_first_stage=False)
    kind, depths = config.get("layer_type", "bottleneck"), config.get("depths", [3, 4, 6, 3])
    widening, outputs = 1 if kind == "basic" else 4, config.get("hidden_sizes", [256, 512, 1024, 2048])
    name = next((name for name, own in _RESNETS[kind].items() if own == depths), None)
    options = {} if name else {"depths": depths}
    if (widths := [width // widening for width in outputs]) != [64, 128, 256, 512]:
        options["widths"] = widths
    if config.get("embedding_size", 64) != 64:
        options["stem_width"] = config["embedding_size"]
    name = name or next(iter(_RESNETS[kind]))
    return f"{name}_v1" if kind == "bottleneck" and config.get("downsample_in_bottleneck") else name, options


def _usual_preprocessing(config: dict[str, Any]) -> Preprocessing:
    """That of the published checkpoints of this kind."""
    if config["model_type"] in ("vit", "siglip"):
        return _preprocessing({"size": config.get("image_size", 224)}, config["model_type"])
    if config["model_type"] in ("swin", "swinv2"):
        mean, std = NORMALISATIONS["imagenet"]
        steps = {"size": config.get("image_size", 224), "resample": 3, "image_mean": mean, "image_std": std}
        return _preprocessing(steps, "vit")
    return Preprocessing(interpolation="bicubic")


def _preprocessing(processor: dict[str, Any], kind: str) -> Preprocessing:
    maker = processor.get("image_processor_type") or processor.get("feature_extractor_type") or kind
    maker = "vit" if maker in ("swin", "swinv2") else maker  # Swin has no processor of its own
    maker, size = maker.lower(), processor.get("size", 224)
    if not maker.startswith(("vit", "deit", "beit", "convnext", "resnet", "bit", "clip", "dinov2", "siglip")):
        raise UserError(f"The image processor {maker} is not known here.")
    _require(processor, do_resize=True)
    is_convnext = maker.startswith(("convnext", "resnet"))
    if isinstance(size, int):
        is_square = maker.startswith(("vit", "deit", "beit", "siglip"))
        size = {"height": size, "width": size} if is_square else {"shortest_edge": size}
    stretch = "shortest_edge" not in size
    resized = (size["height"], size["width"]) if stretch else (size["shortest_edge"],) * 2
    if is_convnext:
        cropped, stretch = resized, resized[0] >= _WARPED_FROM
        ratio = 1 if stretch else processor.get("crop_pct") or 0.875
    else:
        crop = processor.get("crop_size") if processor.get("do_center_crop") else None
        cropped = resized if not crop else (crop, crop) if isinstance(crop, int) else (crop["height"], crop["width"])
        ratio = min(1.0, cropped[0] / resized[0])
        if math.floor(cropped[0] / ratio) < resized[0]:  # rounding must not lose a pixel of the resized side
            ratio = math.nextafter(ratio, 0)
    mean, std = NORMALISATIONS["half" if processor.get("do_normalize", True) else "none"]
    if processor.get("do_normalize", True):
        mean, std = (_three(processor.get(key) or usual) for key, usual in (("image_mean", mean), ("image_std", std)))
    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    if not math.isclose(scale, 1):
        mean, std = (tuple(value / scale for value in values) for values in (mean, std))
    resample = processor.get("resample", 2 if maker.startswith("vit") else 3)
    if resample not in _FILTERS:
        raise UserError(f"Its resample is {resample!r}, and only 2 (bilinear) and 3 (bicubic) are built here.")
    return Preprocessing(cropped, ratio, _FILTERS[resample], mean, std, stretch)


def _three(values: Any) -> tuple[float, ...]:
    return (values,) * 3 if isinstance(values, int | float) else tuple(values)
