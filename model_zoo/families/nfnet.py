"""Networks without normalisation: NFNet (Brock et al., arXiv:2102.06171), NF-ResNet and NF-RegNet (arXiv:2101.08692).

Names with `dm_` are the authors' NFNets, and the L series are timm's lighter ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from model_zoo.blocks import repeated, round_width, squeeze_excite, units
from model_zoo.families.resnetd import channel_attention, halved
from model_zoo.initializers import zeros
from model_zoo.kernels.padding import pad_as_tensorflow
from model_zoo.layers import drop_path, gelu, max_pool, relu, swish
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.standardised import standardised_conv

_BRANCH_SCALE = 0.2
# What restores a unit variance after each activation.
_GAINS = {relu: 1.7139588594436646, gelu: 1.7015043497085571, swish: 1.7881293296813965}


@dataclass(frozen=True)
class Shape:
    depths: Sequence[int]
    kind: str = "nfnet"  # or "resnet", or "regnet", whose units widen
    widths: Sequence[int] = (256, 512, 1536, 1536)
    features: int = 3072  # 0 is no last convolution
    activation: Callable[[Tensor], Tensor] = swish
    inner_share: float = 0.25  # of a unit's output, or of its input in a RegNet
    group_width: int = 64  # 0 is one group
    excitation: int = 0  # how many times narrower squeeze and excitation is than its input; 0 is none
    eca: bool = False
    is_original: bool = False  # TensorFlow's padding, the gain in the activation, and a scale of each branch

    def activate(self, x: Tensor) -> Tensor:
        return self.activation(x) * _GAINS[self.activation] if self.is_original else self.activation(x)

    def conv(self, net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, **options: Any) -> Tensor:
        if stride > 1 and self.is_original:
            x, options["padding"] = pad_as_tensorflow(x, kernel, stride), 0
        factor = 1 if self.is_original else _GAINS[self.activation]
        return standardised_conv(net, x, width, kernel, stride, epsilon=1e-5, factor=factor, **options)

    def excite(self, net: Scope, x: Tensor) -> Tensor:
        """Doubled, since a gate starts near one half."""
        if self.excitation:
            return 2 * squeeze_excite(net / "se", x, (x.shape[-1] // self.excitation + 4) // 8 * 8)
        return 2 * channel_attention(net / "eca", x) if self.eca else x


def unit(net: Scope, x: Tensor, inner: int, width: int, stride: int, variance: float, shape: Shape) -> Tensor:
    """`variance` is what the input is expected to have."""
    y, groups = shape.activate(x) * variance**-0.5, inner // (shape.group_width or inner)
    if stride > 1 or width != x.shape[-1]:
        x = shape.conv(net / "shortcut", halved(y) if stride > 1 else y, width, 1)
    y = shape.conv(
        net / "conv2", shape.activate(shape.conv(net / "conv1", y, inner, 1)), inner, 3, stride, groups=groups
    )
    y = shape.conv(net / "conv2b", shape.activate(y), inner, 3, groups=groups) if shape.kind == "nfnet" else y
    y = shape.activate(shape.excite(net, y) if shape.kind == "regnet" else y)
    y = shape.conv(net / "conv3", y, width, 1, first_gain=float(shape.is_original))
    y = drop_path(net, y if shape.kind == "regnet" else shape.excite(net, y))
    return x + y * (_BRANCH_SCALE * net.variable("scale", (), zeros) if shape.is_original else _BRANCH_SCALE)


def stem(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    if shape.kind == "resnet":
        return max_pool(shape.conv(net / "conv", x, 64, 7, 2), 3, 2, padding=1)
    if shape.kind == "regnet":
        return shape.conv(net / "conv", x, shape.widths[0], 3, 2)
    for number, (width, stride) in enumerate([(16, 2), (32, 1), (64, 1), (128, 2)], 1):
        x = shape.conv(net / f"conv{number}", shape.activate(x) if number > 1 else x, width, 3, stride)
    return x


def nfnet(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x, variance, is_regnet = stem(net / "init_block", x, shape), 1.0, shape.kind == "regnet"
    for scope, stage, index, width in units(net, repeated(shape.widths, shape.depths)):
        inner = round_width(shape.inner_share * (x.shape[-1] if is_regnet else width))
        inner = x.shape[-1] if is_regnet and stage == index == 0 else inner
        stride = 2 if index == 0 and (stage > 0 or is_regnet) else 1
        x = net.mark_stage(stage, unit(scope, x, inner, width, stride, variance, shape))
        variance = (variance if index else 1) + _BRANCH_SCALE**2
    return shape.activate(shape.conv(net / "final_block", x, shape.features, 1) if shape.features else x)


_DEPTHS = [[(n + 1) * depth for depth in (1, 2, 6, 3)] for n in range(7)]
_ORIGINAL = Shape((), activation=gelu, inner_share=0.5, group_width=128, excitation=2, is_original=True)
_SHAPES = {
    **{f"dm_nfnet_f{n}": replace(_ORIGINAL, depths=depths) for n, depths in enumerate(_DEPTHS)},
    "nfnet_l0": Shape(_DEPTHS[0], features=2304, excitation=4),
    **{f"eca_nfnet_l{n}": Shape(_DEPTHS[n], features=3072 if n else 2304, eca=True) for n in range(3)},
    "nf_resnet50": Shape((3, 4, 6, 3), "resnet", (256, 512, 1024, 2048), 0, relu, group_width=0),
    "nf_regnet_b1": Shape(
        (2, 4, 7, 7), "regnet", (40, 80, 160, 328), 960, inner_share=2.25, group_width=8, excitation=2
    ),
}
VARIANTS = {name: Architecture(partial(nfnet, shape=shape)) for name, shape in _SHAPES.items()}
