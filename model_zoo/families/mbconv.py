"""The builder of EfficientNet and MobileNet: a stem, stages of inverted bottlenecks, and one wide layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from model_zoo.blocks import add_if_alike, conv_bn, round_width, squeeze_excite, units
from model_zoo.initializers import fan_in_uniform
from model_zoo.kernels.attention import weighted_values
from model_zoo.kernels.padding import pad_as_tensorflow
from model_zoo.layers import avg_pool, batch_norm, conv, global_avg_pool, hard_sigmoid, relu, swish
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import layer_scale


class Unit(NamedTuple):
    kind: str  # a key of _UNITS
    width: int
    kernel: int = 3
    stride: int = 1  # of attention, that of its keys and values
    expansion: float = 1
    excite: bool = False
    skip: bool = True  # whether the input is added where it has the output's shape
    relu: bool = False  # in place of the network's activation
    first_kernel: int = 0  # of a universal unit's filter before the expansion
    heads: tuple[int, int] = (0, 0)  # attention's, and the width of each
    always_expands: bool = False  # an inverted unit has its first layer even at an expansion of 1
    group_width: int = 0  # of a fused unit's first layer; 0 is one group


Stages = Sequence[Sequence[Unit]]


@dataclass(frozen=True)
class Design:
    stages: Stages
    stem: int = 32
    features: int = 1280
    activation: Callable[[Tensor], Tensor] = swish
    excitation: str = "efficientnet"  # or "mobilenet", or "mobilenet_rw"
    end: str = "conv_bn_pool"  # or "pool_conv", "pool_conv_no_bias", "pool_conv_bn", or "none"
    layer_scale: float = 0
    as_tensorflow: bool = False  # the original's uneven padding
    epsilon: float = 1e-5
    antialias: bool = False  # an average takes the place of each unit's stride
    stem_kernel: int = 3

    def layer(self, net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, **options: Any) -> Tensor:
        options = {"activation": self.activation, "epsilon": self.epsilon, **options}
        if stride > 1 and self.as_tensorflow:
            return conv_bn(net, pad_as_tensorflow(x, kernel, stride), width, kernel, stride, padding=0, **options)
        return conv_bn(net, x, width, kernel, stride, **options)

    def strided(self, net: Scope, x: Tensor, width: int, unit: Unit, **options: Any) -> Tensor:
        """The layer that has the unit's kernel and stride."""
        if self.antialias and unit.stride > 1:
            return avg_pool(self.layer(net, x, width, unit.kernel, **options), 2, 2)
        return self.layer(net, x, width, unit.kernel, unit.stride, **options)


def inverted(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    """Widen, filter each channel, maybe squeeze and excite, and project (Sandler et al., arXiv:1801.04381)."""
    inner, activation = round_width(x.shape[-1] * unit.expansion), relu if unit.relu else design.activation
    expands = unit.expansion > 1 or unit.always_expands
    y = design.layer(net / "exp_conv", x, inner, 1, activation=activation) if expands else x
    y = design.strided(net / "dw_conv", y, inner, unit, groups=inner, activation=activation)
    if unit.excite and design.excitation == "efficientnet":
        y = squeeze_excite(net / "se", y, x.shape[-1] // 4, activation)
    elif unit.excite and design.excitation == "mobilenet":
        y = squeeze_excite(net / "se", y, round_width(inner / 4), relu, hard_sigmoid)
    elif unit.excite:
        y = squeeze_excite(net / "se", y, inner // 4, activation, hard_sigmoid)
    y = design.layer(net / "pw_conv", y, unit.width, 1, activation=None)
    return add_if_alike(net, y, x, unit.stride) if unit.skip else y


def fused(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    """One plain convolution widens and filters (Tan and Le, arXiv:2104.00298)."""
    inner = round_width(x.shape[-1] * unit.expansion)
    y = design.strided(net / "exp_conv", x, inner, unit, groups=inner // (unit.group_width or inner))
    y = design.layer(net / "pw_conv", y, unit.width, 1, activation=None)
    return add_if_alike(net, y, x, unit.stride) if unit.skip else y


def separable(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    """Filter each channel, and mix them (Howard et al., arXiv:1704.04861)."""
    y = design.strided(net / "dw_conv", x, x.shape[-1], unit, groups=x.shape[-1])
    return design.layer(net / "pw_conv", y, unit.width, 1)


def plain(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    return design.strided(net / "conv", x, unit.width, unit)


def plain_residual(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    return add_if_alike(net, plain(net, x, unit, design), x, unit.stride)


def universal(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    """An inverted bottleneck whose two filters are both optional (Qin et al., arXiv:2404.10518)."""
    y, width, inner = x, x.shape[-1], round_width(x.shape[-1] * unit.expansion)
    if unit.first_kernel:
        y = design.layer(net / "dw_start", y, width, unit.first_kernel, groups=width, activation=None)
    y = design.layer(net / "pw_exp", y, inner, 1)
    y = design.strided(net / "dw_mid", y, inner, unit, groups=inner) if unit.kernel else y
    y = design.layer(net / "pw_proj", y, unit.width, 1, activation=None)
    return add_if_alike(net, layer_scale(net, y, design.layer_scale), x, unit.stride)


def attention(net: Scope, x: Tensor, unit: Unit, design: Design) -> Tensor:
    """All heads share one key and one value, which may be coarser than the map (the same paper)."""
    (heads, head_width), sizes, y = unit.heads, tf.shape(x), batch_norm(net / "bn", x)
    project = partial(conv, kernel=1, initializer=fan_in_uniform)

    def shared(own: Scope) -> Tensor:
        coarse = y
        if unit.stride > 1:
            coarse = design.layer(own / "down", y, unit.width, 3, unit.stride, groups=unit.width, activation=None)
        return as_rows(project(own / "proj", coarse, head_width))

    def as_rows(maps: Tensor) -> Tensor:
        """With one key and one value, all heads' queries can be rows of a single head."""
        return tf.reshape(maps, (sizes[0], 1, (maps.shape[1:].num_elements() or -head_width) // head_width, head_width))

    query = as_rows(project(net / "query/proj", y, heads * head_width))
    mixed = weighted_values(query * head_width**-0.5, shared(net / "key"), shared(net / "value"))
    mixed = tf.reshape(mixed, (sizes[0], sizes[1], sizes[2], heads * head_width))
    y = layer_scale(net, project(net / "output/proj", mixed, unit.width), design.layer_scale)
    return add_if_alike(net, y, x, stride=1)


_UNITS = {each.__name__: each for each in (inverted, fused, separable, plain, plain_residual, universal, attention)}


def network(net: Scope, x: Tensor, design: Design) -> Tensor:
    x, halvings = design.layer(net / "init_block", x, design.stem, design.stem_kernel, stride=2), 0
    for scope, _, _, unit in units(net, design.stages):
        halvings += unit.stride > 1 and unit.kind != "attention"
        x = net.mark_stage(halvings, _UNITS[unit.kind](scope, x, unit, design))
    if design.end == "none":
        return x
    if design.end == "conv_bn_pool":
        return design.layer(net / "final_block", x, design.features, 1)
    x, last = tf.reduce_mean(x, axis=(1, 2), keepdims=True), net / "pooled_block"
    if design.end == "pool_conv_bn":
        return global_avg_pool(design.layer(last, x, design.features, 1))
    return global_avg_pool(
        design.activation(conv(last / "conv", x, design.features, 1, bias=design.end == "pool_conv"))
    )


def repeat(unit: Unit, depth: int) -> list[Unit]:
    """A stage of like units, of which only the first strides."""
    return [unit] + [unit._replace(stride=1)] * (depth - 1)


def widened(stages: Stages, factor: float, rounding: Callable[[float], int] = round_width) -> Stages:
    return [[unit._replace(width=rounding(unit.width * factor)) for unit in stage] for stage in stages]


def deepened(stages: Stages, factor: float, keep_ends: bool = False) -> Stages:
    """For stages of like units. `keep_ends` leaves the first and the last as they are."""
    grown = [repeat(stage[0], math.ceil(len(stage) * factor)) for stage in stages]
    return [stages[0], *grown[1:-1], stages[-1]] if keep_ends else grown


def variants(designs: dict[str, Design]) -> dict[str, Architecture]:
    return {name: Architecture(partial(network, design=design)) for name, design in designs.items()}
