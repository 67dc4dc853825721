"""ResNeXt (Xie et al., arXiv:1611.05431)."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn
from model_zoo.families.resnet import residual, resnet
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

DEPTHS = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 38: (3, 3, 3, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def grouped(net: Scope, x: Tensor, width: int, stride: int, groups: int, group_width: int, entry: float = 1) -> Tensor:
    """`group_width` is that of the first stage; `entry` narrows the first convolution."""
    inner = groups * group_width * width // 64
    y = conv_bn(net / "conv1", x, int(entry * inner), 1)
    y = conv_bn(net / "conv2", y, inner, 3, stride, groups=groups)
    return conv_bn(net / "conv3", y, 4 * width, 1, activation=None, zero_scale=True)


def variant(layers: int, groups: int, width: int, excite: bool = False) -> Architecture:
    unit = partial(residual, branch=partial(grouped, groups=groups, group_width=width), excite=excite)
    return Architecture(partial(resnet, unit=unit, depths=DEPTHS[layers]))


def variants(prefix: str, sizes: Sequence[tuple[int, int, int]], excite: bool = False) -> dict[str, Architecture]:
    """Each size is the layers, the groups and a group's width."""
    return {
        f"{prefix}{layers}_{groups}x{width}d": variant(layers, groups, width, excite) for layers, groups, width in sizes
    }


_SMALL = [(layers, groups, width) for layers in (14, 26) for groups, width in ((16, 4), (32, 2), (32, 4))]
LARGE = [(50, 32, 4), (101, 32, 4), (101, 64, 4), (101, 32, 8)]
VARIANTS = variants("resnext", [*_SMALL, (38, 32, 4), *LARGE, (101, 32, 16), (101, 32, 32)])
