"""RegNet X and Y (Radosavovic et al., arXiv:2003.13678). Y adds squeeze and excitation."""

import math
from collections import Counter
from functools import partial
from typing import NamedTuple

from model_zoo.blocks import conv_bn, shortcut, squeeze_excite, units
from model_zoo.layers import drop_path, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


class Shape(NamedTuple):
    depth: int
    first_width: int
    slope: float  # how much wider each unit would be than the one before
    step: float  # how many times wider each stage is
    group_width: int
    keep: float = 0  # the share of a width that rounding to whole groups must keep; torchvision's is 0.9


def stage_widths(shape: Shape) -> list[list[int]]:
    """The paper's rule: widths grow on a line, and are rounded to powers of `step`. Equal ones make a stage."""
    lines = (1 + shape.slope * index / shape.first_width for index in range(shape.depth))
    depths = Counter(
        round(shape.first_width * shape.step ** round(math.log(line, shape.step)) / 8) * 8 for line in lines
    )
    stages = []
    for width, depth in depths.items():
        group = min(width, shape.group_width)
        rounded = (int(width / group + 0.5) if shape.keep else round(width / group)) * group
        stages.append([rounded + group if rounded < shape.keep * width else rounded] * depth)
    return stages


def unit(net: Scope, x: Tensor, width: int, stride: int, group_width: int, excite: bool) -> Tensor:
    y = conv_bn(net / "conv1", x, width, 1)
    y = conv_bn(net / "conv2", y, width, 3, stride, groups=width // min(width, group_width))
    y = squeeze_excite(net / "se", y, round(x.shape[-1] / 4)) if excite else y
    y = drop_path(net, conv_bn(net / "conv3", y, width, 1, activation=None, zero_scale=True))
    return relu(y + shortcut(net / "identity_conv", x, width, stride))


def regnet(net: Scope, x: Tensor, shape: Shape, excite: bool) -> Tensor:
    x = conv_bn(net / "init_block", x, 32, 3, stride=2)
    for scope, stage, index, width in units(net, stage_widths(shape)):
        x = net.mark_stage(stage, unit(scope, x, width, 1 if index else 2, shape.group_width, excite))
    return x


# A name's number is its cost in hundreds of millions of MACs.
_SHAPES = {
    "x_002": Shape(13, 24, 36.44, 2.49, 8),
    "x_004": Shape(22, 24, 24.48, 2.54, 16),
    "x_006": Shape(16, 48, 36.97, 2.24, 24),
    "x_008": Shape(16, 56, 35.73, 2.28, 16),
    "x_016": Shape(18, 80, 34.01, 2.25, 24),
    "x_032": Shape(25, 88, 26.31, 2.25, 48),
    "x_040": Shape(23, 96, 38.65, 2.43, 40),
    "x_064": Shape(17, 184, 60.83, 2.07, 56),
    "x_080": Shape(23, 80, 49.56, 2.88, 120),
    "x_120": Shape(19, 168, 73.36, 2.37, 112),
    "x_160": Shape(22, 216, 55.59, 2.1, 128),
    "x_320": Shape(23, 320, 69.86, 2.0, 168),
    "y_002": Shape(13, 24, 36.44, 2.49, 8),
    "y_004": Shape(16, 48, 27.89, 2.09, 8),
    "y_006": Shape(15, 48, 32.54, 2.32, 16),
    "y_008": Shape(14, 56, 38.84, 2.4, 16),
    "y_016": Shape(27, 48, 20.71, 2.65, 24),
    "y_032": Shape(21, 80, 42.63, 2.66, 24),
    "y_040": Shape(22, 96, 31.41, 2.24, 64),
    "y_064": Shape(25, 112, 33.22, 2.27, 72),
    "y_080": Shape(17, 192, 76.82, 2.19, 56),
    "y_120": Shape(19, 168, 73.36, 2.37, 112),
    "y_160": Shape(18, 200, 106.23, 2.48, 112),
    "y_320": Shape(20, 232, 115.89, 2.53, 232),
    "y_640": Shape(20, 352, 147.48, 2.4, 328),
    "y_1280": Shape(27, 456, 160.83, 2.52, 264),
    "y_2560": Shape(27, 640, 230.83, 2.53, 373),
}
_SHAPES |= {f"{name}_tv": _SHAPES[name]._replace(keep=0.9) for name in ("x_004", "y_008", "y_080")}
VARIANTS = {
    f"regnet{name}": Architecture(partial(regnet, shape=shape, excite=name.startswith("y")))
    for name, shape in _SHAPES.items()
}
