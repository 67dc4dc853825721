"""Inception-v3 (Szegedy et al., arXiv:1512.00567), without the auxiliary head, which only its first training used."""

from collections.abc import Sequence

import tensorflow as tf

from model_zoo.blocks import conv_bn, units
from model_zoo.layers import Size, avg_pool, max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

# A module's branches, as each convolution's width and kernel. Those in a list run side by side.
Layer = tuple[int, Size]
Module = Sequence[Sequence[Layer | list[Layer]]]


def layer(net: Scope, x: Tensor, width: int, kernel: Size, stride: int = 1, is_padded: bool = True) -> Tensor:
    return conv_bn(net, x, width, kernel, stride, padding=None if is_padded else 0, epsilon=1e-3)


def module(net: Scope, x: Tensor, branches: Module, halves: bool) -> Tensor:
    """One that halves has a maximum beside its branches. In any other, the last branch begins with an average."""
    results = []
    for number, layers in enumerate(branches, 1):
        y = avg_pool(x, 3, 1, padding=1) if number == len(branches) and not halves else x
        for depth, sizes in enumerate(layers, 1):
            path, strides = f"branch{number}/conv{depth}", halves and depth == len(layers)
            if isinstance(sizes, list):
                y = tf.concat(
                    [layer(net / f"{path}{part}", y, *own) for part, own in zip("ab", sizes, strict=True)], -1
                )
            else:
                y = layer(net / path, y, *sizes, stride=2 if strides else 1, is_padded=not strides)
        results.append(y)
    return tf.concat([*results, max_pool(x, 3, 2)] if halves else results, -1)


def _fine(pooled: int) -> Module:
    return [[(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)], [(pooled, 1)]]


def _factorised(inner: int) -> Module:
    once: list[Layer] = [(inner, 1), (inner, (1, 7)), (192, (7, 1))]
    twice: list[Layer] = [(inner, 1), (inner, (7, 1)), (inner, (1, 7)), (inner, (7, 1)), (192, (1, 7))]
    return [[(192, 1)], once, twice, [(192, 1)]]


_FORK: list[Layer] = [(384, (1, 3)), (384, (3, 1))]
_COARSE: Module = [[(320, 1)], [(384, 1), _FORK], [(448, 1), (384, 3), _FORK], [(192, 1)]]
_STAGES: list[list[Module]] = [
    [_fine(32), _fine(64), _fine(64)],
    [[[(384, 3)], [(64, 1), (96, 3), (96, 3)]], *map(_factorised, (128, 160, 160, 192))],
    [[[(192, 1), (320, 3)], [(192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3)]], _COARSE, _COARSE],
]


def inception(net: Scope, x: Tensor) -> Tensor:
    stem = net / "init_block"
    x = layer(stem / "conv2", layer(stem / "conv1", x, 32, 3, 2, is_padded=False), 32, 3, is_padded=False)
    x = max_pool(net.mark_stage(0, layer(stem / "conv3", x, 64, 3)), 3, 2)
    x = layer(stem / "conv5", layer(stem / "conv4", x, 80, 1), 192, 3, is_padded=False)
    x = max_pool(net.mark_stage(1, x), 3, 2)
    for scope, stage, index, branches in units(net, _STAGES):
        x = net.mark_stage(stage + 2, module(scope, x, branches, halves=stage > 0 and index == 0))
    return x


VARIANTS = {"inception_v3": Architecture(inception)}
