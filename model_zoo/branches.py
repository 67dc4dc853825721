"""Linear branches that train side by side, and score as one convolution (Ding et al., arXiv:2101.03697).

A block is described by the classes below. Each can run as layers, or give the kernel and bias that compute the same.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from model_zoo.layers import batch_norm, conv
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import layer_scale

Take = Callable[[str], np.ndarray]  # a variable's value, by its name below the block
Filter = tuple[np.ndarray, np.ndarray]  # a kernel and a bias

_EPSILON = 1e-5


class Geometry(NamedTuple):
    """That of the one convolution."""

    inputs: int
    width: int
    kernel: int
    stride: int
    groups: int

    def centred(self, kernel: np.ndarray) -> np.ndarray:
        margin = (self.kernel - len(kernel)) // 2
        return np.pad(kernel, [(margin, margin), (margin, margin), (0, 0), (0, 0)])


class Input:
    def run(self, net: Scope, x: Tensor, whole: Geometry) -> Tensor:
        return x

    def fold(self, take: Take, whole: Geometry) -> Filter:
        identity = np.tile(np.eye(whole.inputs // whole.groups), whole.groups)
        return whole.centred(identity[None, None]), np.zeros(whole.width)


@dataclass(frozen=True)
class Conv:
    name: str
    kernel: int
    bias: bool = False

    def run(self, net: Scope, x: Tensor, whole: Geometry) -> Tensor:
        return conv(net / self.name, x, whole.width, self.kernel, whole.stride, groups=whole.groups, bias=self.bias)

    def fold(self, take: Take, whole: Geometry) -> Filter:
        bias = take(f"{self.name}/bias") if self.bias else np.zeros(whole.width)
        return whole.centred(take(f"{self.name}/kernel")), bias


@dataclass(frozen=True)
class Norm:
    name: str
    of: Branch

    def run(self, net: Scope, x: Tensor, whole: Geometry) -> Tensor:
        return batch_norm(net / self.name, self.of.run(net, x, whole), epsilon=_EPSILON)

    def fold(self, take: Take, whole: Geometry) -> Filter:
        (kernel, bias), path = self.of.fold(take, whole), f"{self.name}/"
        scale = take(f"{path}gamma") / np.sqrt(take(f"{path}moving_variance") + _EPSILON)
        return scale * kernel, scale * (bias - take(f"{path}moving_mean")) + take(f"{path}beta")


@dataclass(frozen=True)
class ScaledDifference:
    """A layer scale on the first branch less the second."""

    first: Branch
    second: Branch
    first_value: float

    def run(self, net: Scope, x: Tensor, whole: Geometry) -> Tensor:
        return layer_scale(net, self.first.run(net, x, whole) - self.second.run(net, x, whole), self.first_value)

    def fold(self, take: Take, whole: Geometry) -> Filter:
        first, second, scale = self.first.fold(take, whole), self.second.fold(take, whole), take("scale")
        return scale * (first[0] - second[0]), scale * (first[1] - second[1])


class Sum:
    def __init__(self, *branches: Branch) -> None:
        self._branches = branches

    def run(self, net: Scope, x: Tensor, whole: Geometry) -> Tensor:
        first, *others = (branch.run(net, x, whole) for branch in self._branches)
        return sum(others, first)

    def fold(self, take: Take, whole: Geometry) -> Filter:
        kernels, biases = zip(*(branch.fold(take, whole) for branch in self._branches), strict=True)
        return np.sum(kernels, 0), np.sum(biases, 0)


Branch = Input | Conv | Norm | ScaledDifference | Sum


def conv_norm(name: str, kernel: int) -> Norm:
    return Norm(f"{name}/bn", Conv(f"{name}/conv", kernel))


def branched_conv(
    net: Scope, x: Tensor, branches: Branch, width: int, kernel: int, stride: int = 1, groups: int = 1
) -> Tensor:
    """The branches, or in a folded model the one convolution of these sizes that stands for them."""
    if net.path in net.folded:
        return conv(net, x, width, kernel, stride, groups=groups, bias=True)
    whole = Geometry(x.shape[-1], width, kernel, stride, groups)
    net.mark_foldable(lambda take: dict(zip(("kernel", "bias"), branches.fold(take, whole), strict=True)))
    return branches.run(net, x, whole)
