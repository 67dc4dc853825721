"""VGG (Simonyan and Zisserman, arXiv:1409.1556). bn_ adds BatchNorm, and b keeps the biases beside it."""

from collections.abc import Callable, Sequence
from functools import partial

from model_zoo.blocks import conv_bn, conv_relu, repeated, two_dense_layers, units
from model_zoo.layers import max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_LAYERS: dict[str, Callable[..., Tensor]] = {
    "vgg{}": conv_relu,
    "bn_vgg{}": conv_bn,
    "bn_vgg{}b": partial(conv_bn, bias=True),
}


def vgg(net: Scope, x: Tensor, depths: Sequence[int], layer: Callable[..., Tensor]) -> Tensor:
    for unit, stage, index, width in units(net, repeated((64, 128, 256, 512, 512), depths)):
        x = layer(unit, x, width, 3)
        if index == depths[stage] - 1:
            x = net.mark_stage(stage, max_pool(x, 2, 2))
    return two_dense_layers(net, x, side=7)


VARIANTS = {
    name.format(layers): Architecture(partial(vgg, depths=depths, layer=layer))
    for name, layer in _LAYERS.items()
    for layers, depths in _DEPTHS.items()
}
