"""Full int8, with a choice of ops that stay in float."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

_STEPS = 255
_IMAGES, _VALUES_OF_AN_IMAGE = 16, 2048  # what a tensor's loss is estimated from


class Op(NamedTuple):
    layer: str
    tensors: list[str]  # those that it takes and gives


class Quantiser(ABC):
    """A format's float graph, from which it makes int8 graphs. `ops` are those that may stay in float, by name."""

    def __init__(self, ops: Mapping[str, Op], images: np.ndarray) -> None:
        self.ops, self._images = ops, images

    @abstractmethod
    def quantised(self, in_float: Collection[str]) -> bytes: ...

    @abstractmethod
    def _activations(self, images: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each float tensor that depends on the image, by name, for one image after the other."""

    def ops_by_loss(self) -> list[str]:
        """The op whose values lose most by rounding comes first."""
        random = np.random.default_rng(0)
        ends, drawn = defaultdict[str, list[float]](list), defaultdict[str, list[np.ndarray]](list)
        for name, values in self._activations(self._images[:_IMAGES]):
            ends[name] += [values.min(initial=0), values.max(initial=0)]
            drawn[name].append(random.choice(values.ravel(), _VALUES_OF_AN_IMAGE))
        losses = {name: _rounding_loss(np.concatenate(drawn[name]), np.ptp(ends[name]) / _STEPS) for name in drawn}
        return sorted(self.ops, key=lambda name: -max(losses.get(tensor, 0) for tensor in self.ops[name].tensors))


def _rounding_loss(values: np.ndarray, step: float) -> float:
    """The mean relative error. It is near 1 where a few large values stretch the range, and the rest round to 0."""
    sizes = np.abs(values[values != 0])
    if not (len(sizes) and 0 < step < np.inf):
        return 1
    return float(np.mean(np.abs(np.round(sizes / step) * step - sizes) / sizes))
