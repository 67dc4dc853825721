"""FastViT (Vasu et al., arXiv:2303.14189), and MobileCLIP's image towers (arXiv:2311.17049, arXiv:2508.20691)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from model_zoo.blocks import depthwise_bn, repeated, round_width, squeeze_excite, units
from model_zoo.branches import Branch, Conv, Input, Norm, ScaledDifference, Sum, branched_conv, conv_norm
from model_zoo.layers import batch_norm, drop_path, gelu, layer_norm
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import layer_scale, mlp, self_attention
from model_zoo.windows import in_whole_map

_LAYER_SCALE = 1e-5
_NORMALISED_INPUT = Norm("identity/bn", Input())


@dataclass(frozen=True)
class Shape:
    width: int  # of the first stage; each later one is twice as wide
    depths: Sequence[int]
    mlp_ratio: int = 4
    attends: bool = True  # from the fourth stage on
    clip: int = 0  # MobileCLIP's version. Both activate after the large kernels, and the first excites there too


def mobile_one(
    net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, groups: int = 1, has_point: bool = True
) -> Tensor:
    """MobileOne's branches (arXiv:2206.04040): a filter, a 1x1 one, and the input where it fits."""
    branches: list[Branch] = [conv_norm("filter", kernel)]
    branches += [conv_norm("point", 1)] if kernel > 1 and has_point else []
    branches += [_NORMALISED_INPUT] if stride == 1 and width == x.shape[-1] else []
    return branched_conv(net, x, Sum(*branches), width, kernel, stride, groups)


def halving(net: Scope, x: Tensor, width: int, shape: Shape, stage: int) -> Tensor:
    x = branched_conv(net / "conv1", x, Sum(conv_norm("large", 7), conv_norm("small", 3)), width, 7, 2, x.shape[-1])
    x = squeeze_excite(net / "se", x, round_width(width / 4)) if shape.clip == 1 and stage >= 2 else x
    return gelu(mobile_one(net / "conv2", gelu(x) if shape.clip else x, width, 1))


def unit(net: Scope, x: Tensor, shape: Shape, attends: bool) -> Tensor:
    width = x.shape[-1]
    if attends:
        y = layer_norm(net / "norm", x, epsilon=1e-5) if shape.clip == 2 else batch_norm(net / "norm", x)
        y = in_whole_map(y, partial(self_attention, net / "attn", heads=width // 32, qkv_bias=False))
        x += drop_path(net / "attn", layer_scale(net, y, _LAYER_SCALE, "scale1"))
    else:
        filters = Sum(conv_norm("filter", 3), conv_norm("point", 1), _NORMALISED_INPUT)
        change = ScaledDifference(filters, Norm("norm", Input()), _LAYER_SCALE)
        x = branched_conv(net / "mixer", x, Sum(Input(), change), width, 3, groups=width)
    y = mlp(net, depthwise_bn(net / "dw_conv", x, 7, activation=None), shape.mlp_ratio)
    return x + drop_path(net, layer_scale(net, y, _LAYER_SCALE, "scale2" if attends else "scale"))


def fastvit(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    for number, (kernel, stride, groups) in enumerate([(3, 2, 1), (3, 2, shape.width), (1, 1, 1)], 1):
        x = gelu(mobile_one(net / f"init_block/conv{number}", x, shape.width, kernel, stride, groups, shape.clip < 2))
    widths = [shape.width << stage for stage in range(len(shape.depths))]
    for scope, stage, index, width in units(net, repeated(widths, shape.depths)):
        attends, before = shape.attends and stage >= 3, net / f"stage{stage + 1}"
        if stage > 0 and index == 0:
            x = halving(before / "down", x, width, shape, stage)
        if attends and index == 0:
            x = branched_conv(before / "positions", x, Sum(Conv("conv", 7, bias=True), Input()), width, 7, groups=width)
        x = net.mark_stage(stage, unit(scope, x, shape, attends))
    x = mobile_one(net / "final_block/conv1", x, 2 * widths[-1], 3, groups=widths[-1])
    return gelu(squeeze_excite(net / "final_block/se", x, x.shape[-1] // 16))


_SHAPES = {
    "t8": Shape(48, (2, 2, 4, 2), 3, attends=False),
    "t12": Shape(64, (2, 2, 6, 2), 3, attends=False),
    "s12": Shape(64, (2, 2, 6, 2), attends=False),
    **{f"sa{6 * n}": Shape(64, (n, n, 3 * n, n)) for n in (2, 4, 6)},
    "ma36": Shape(76, (6, 6, 18, 6)),
    "mci0": Shape(64, (2, 6, 10, 2), 3, clip=1),
    "mci1": Shape(64, (4, 12, 20, 4), 3, clip=1),
    "mci2": Shape(80, (4, 12, 24, 4), 3, clip=1),
    "mci3": Shape(96, (2, 12, 24, 4, 2), clip=2),
    "mci4": Shape(128, (2, 12, 24, 4, 4), clip=2),
}
VARIANTS = {f"fastvit_{size}": Architecture(partial(fastvit, shape=shape)) for size, shape in _SHAPES.items()}
