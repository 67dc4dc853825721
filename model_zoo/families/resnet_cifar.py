"""ResNet for 32-pixel images (He et al., arXiv:1512.03385, section 4.2), with projections where the shape changes."""

from functools import partial

from model_zoo.blocks import conv_bn, repeated, units
from model_zoo.families.resnet import basic, residual
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

# imgclsmob names each network once for each data set. They differ only in their default number of classes.
CLASSES = {"cifar10": 10, "cifar100": 100, "svhn": 10}


def resnet_cifar(net: Scope, x: Tensor, depth: int) -> Tensor:
    x = conv_bn(net / "init_block", x, 16, 3)
    for unit, stage, index, width in units(net, repeated((16, 32, 64), [depth] * 3)):
        x = net.mark_stage(stage, residual(unit, x, width, 2 if stage > 0 and index == 0 else 1, basic))
    return x


VARIANTS = {
    f"resnet{layers}_{data}": Architecture(partial(resnet_cifar, depth=(layers - 2) // 6), input_size=32, classes=count)
    for layers in (20, 56, 110)
    for data, count in CLASSES.items()
}
