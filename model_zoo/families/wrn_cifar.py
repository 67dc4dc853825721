"""Wide ResNet for 32-pixel images (Zagoruyko and Komodakis, arXiv:1605.07146)."""

from functools import partial

from model_zoo.blocks import bn_relu, repeated, units
from model_zoo.families.preresnet import unit
from model_zoo.families.resnet_cifar import CLASSES
from model_zoo.layers import conv
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


def wrn(net: Scope, x: Tensor, depth: int, widening: int) -> Tensor:
    x = conv(net / "init_block/conv", x, 16, 3)
    for scope, stage, index, width in units(net, repeated((16, 32, 64), [depth] * 3)):
        stride = 2 if stage > 0 and index == 0 else 1
        x = net.mark_stage(stage, unit(scope, x, widening * width, stride, "basic", excite=False))
    return bn_relu(net / "post_activ", x)


VARIANTS = {
    f"wrn{layers}_10_{data}": Architecture(
        partial(wrn, depth=(layers - 4) // 6, widening=10), input_size=32, classes=count
    )
    for layers in (16, 28)
    for data, count in CLASSES.items()
}
