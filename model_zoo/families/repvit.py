"""RepViT (Wang et al., arXiv:2307.09283). `repvit_m1` to `m3` are from the paper's first version."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import add_conv_mlp, conv_bn, depthwise_bn, halving_stem, repeated, squeeze_excite, units
from model_zoo.branches import Branch, Conv, Input, Norm, Sum, branched_conv, conv_norm
from model_zoo.layers import gelu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_FIRST_MIXER: Branch = Sum(conv_norm("filter", 3), conv_norm("point", 1), Input())
_MIXER: Branch = Norm("bn", Sum(conv_norm("filter", 3), Conv("point", 1, bias=True), Input()))


def unit(net: Scope, x: Tensor, mixer: Branch, excites: bool) -> Tensor:
    width = x.shape[-1]
    x = branched_conv(net / "mixer", x, mixer, width, 3, groups=width)
    x = squeeze_excite(net / "se", x, (width // 4 + 4) // 8 * 8) if excites else x
    return add_conv_mlp(net / "mlp", x, gelu)


def halving(net: Scope, x: Tensor, width: int, mixer: Branch) -> Tensor:
    x = depthwise_bn(net / "dw_conv", unit(net / "first", x, mixer, excites=False), 3, 2, activation=None)
    return add_conv_mlp(net / "mlp", conv_bn(net / "pw_conv", x, width, 1, activation=None), gelu)


def repvit(net: Scope, x: Tensor, width: int, depths: Sequence[int], mixer: Branch) -> Tensor:
    x = halving_stem(net / "init_block", x, (width // 2, width), gelu)
    for scope, stage, index, channels in units(net, repeated([width << n for n in range(4)], depths)):
        x = halving(net / f"stage{stage + 1}/down", x, channels, mixer) if stage > 0 and index == 0 else x
        x = net.mark_stage(stage, unit(scope, x, mixer, excites=index % 2 == 0))
    return x


VARIANTS = {
    f"repvit_{size}": Architecture(partial(repvit, width=width, depths=depths, mixer=mixer))
    for size, width, depths, mixer in [
        ("m0_9", 48, (2, 2, 14, 2), _MIXER),
        ("m1_0", 56, (2, 2, 14, 2), _MIXER),
        ("m1_1", 64, (2, 2, 12, 2), _MIXER),
        ("m1_5", 64, (4, 4, 24, 4), _MIXER),
        ("m2_3", 80, (6, 6, 34, 2), _MIXER),
        ("m1", 48, (2, 2, 14, 2), _FIRST_MIXER),
        ("m2", 64, (2, 2, 12, 2), _FIRST_MIXER),
        ("m3", 64, (4, 4, 18, 2), _FIRST_MIXER),
    ]
}
