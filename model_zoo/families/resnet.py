"""ResNet (He et al., arXiv:1512.03385), whose stages its relatives share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from model_zoo.blocks import conv_bn, pooled_stem, repeated, shortcut, squeeze_excite, units
from model_zoo.layers import drop_path, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

Unit = Callable[[Scope, Tensor, int, int], Tensor]  # of a scope, the input, a width and a stride

_WIDTHS = (64, 128, 256, 512)


def basic(net: Scope, x: Tensor, width: int, stride: int) -> Tensor:
    y = conv_bn(net / "conv1", x, width, 3, stride)
    return conv_bn(net / "conv2", y, width, 3, activation=None, zero_scale=True)


def bottleneck(net: Scope, x: Tensor, width: int, stride: int, stride_first: bool = False) -> Tensor:
    y = conv_bn(net / "conv1", x, width, 1, stride if stride_first else 1)
    y = conv_bn(net / "conv2", y, width, 3, 1 if stride_first else stride)
    return conv_bn(net / "conv3", y, 4 * width, 1, activation=None, zero_scale=True)


def residual(
    net: Scope, x: Tensor, width: int, stride: int, branch: Unit, excite: bool = False, strided_kernel: int = 1
) -> Tensor:
    y = branch(net / "body", x, width, stride)
    y = squeeze_excite(net / "se", y, y.shape[-1] // 16) if excite else y
    y = drop_path(net, y)
    return relu(y + shortcut(net / "identity_conv", x, y.shape[-1], stride, strided_kernel if stride > 1 else 1))


def stages(
    net: Scope, x: Tensor, unit: Unit, depths: Sequence[int], scale: float = 1, widths: Sequence[int] = _WIDTHS
) -> Tensor:
    scaled = repeated([int(width * scale) for width in widths], depths)
    scaled[-1][-1] = widths[-1]  # narrow variants keep the full feature width
    for scope, stage, index, width in units(net, scaled):
        x = net.mark_stage(stage, unit(scope, x, width, 2 if stage > 0 and index == 0 else 1))
    return x


def resnet(
    net: Scope,
    x: Tensor,
    unit: Unit,
    depths: Sequence[int],
    scale: float = 1,
    widths: Sequence[int] = _WIDTHS,
    stem_width: int = 64,
) -> Tensor:
    x = pooled_stem(net / "init_block/conv", x, int(stem_width * scale), 7)
    return stages(net, x, unit, depths, scale, widths)


class Shape(NamedTuple):
    branch: str  # "basic", or the convolution of a bottleneck that strides: "1x1" or "3x3"
    depths: tuple[int, ...]
    scale: float = 1


# By imgclsmob's suffixes, which the families built on this one keep.
SHAPES = {
    "10": Shape("basic", (1, 1, 1, 1)),
    "12": Shape("basic", (2, 1, 1, 1)),
    "14": Shape("basic", (2, 2, 1, 1)),
    "16": Shape("basic", (2, 2, 2, 1)),
    "18_wd4": Shape("basic", (2, 2, 2, 2), 0.25),
    "18_wd2": Shape("basic", (2, 2, 2, 2), 0.5),
    "18_w3d4": Shape("basic", (2, 2, 2, 2), 0.75),
    "18": Shape("basic", (2, 2, 2, 2)),
    "26": Shape("basic", (3, 3, 3, 3)),
    "34": Shape("basic", (3, 4, 6, 3)),
    "bc14b": Shape("3x3", (1, 1, 1, 1)),
    "bc26b": Shape("3x3", (2, 2, 2, 2)),
    "bc38b": Shape("3x3", (3, 3, 3, 3)),
    "50": Shape("1x1", (3, 4, 6, 3)),
    "50b": Shape("3x3", (3, 4, 6, 3)),
    "101": Shape("1x1", (3, 4, 23, 3)),
    "101b": Shape("3x3", (3, 4, 23, 3)),
    "152": Shape("1x1", (3, 8, 36, 3)),
    "152b": Shape("3x3", (3, 8, 36, 3)),
    "200": Shape("1x1", (3, 24, 36, 3)),
    "200b": Shape("3x3", (3, 24, 36, 3)),
}
SE_SHAPES = {suffix: shape for suffix, shape in SHAPES.items() if shape.scale == 1 and suffix != "bc14b"}

_BRANCHES: dict[str, Unit] = {"basic": basic, "3x3": bottleneck, "1x1": partial(bottleneck, stride_first=True)}
# resnet50, resnet101 and resnet152 mean what they mean in timm and torchvision.
_RENAMED = {"50": "50_v1", "50b": "50", "101": "101_v1", "101b": "101", "152": "152_v1", "152b": "152"}


def variant(shape: Shape, excite: bool = False) -> Architecture:
    unit = partial(residual, branch=_BRANCHES[shape.branch], excite=excite)
    return Architecture(partial(resnet, unit=unit, depths=shape.depths, scale=shape.scale))


VARIANTS = {f"resnet{_RENAMED.get(suffix, suffix)}": variant(shape) for suffix, shape in SHAPES.items()}
