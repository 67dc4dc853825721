"""DenseNet (Huang et al., arXiv:1608.06993)."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from model_zoo.blocks import bn_relu, bn_relu_conv, pooled_stem, units
from model_zoo.layers import avg_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


def densenet(net: Scope, x: Tensor, depths: Sequence[int], growth: int = 32) -> Tensor:
    x = pooled_stem(net / "init_block", x, 2 * growth, 7)
    for unit, stage, index, _ in units(net, [range(depth) for depth in depths]):
        if stage > 0 and index == 0:
            x = avg_pool(bn_relu_conv(net / f"stage{stage + 1}/trans{stage + 1}/conv", x, x.shape[-1] // 2, 1), 2, 2)
        y = bn_relu_conv(unit / "conv1", x, 4 * growth, 1)
        x = net.mark_stage(stage, tf.concat([x, bn_relu_conv(unit / "conv2", y, growth, 3)], -1))
    return bn_relu(net / "post_activ", x)


VARIANTS = {
    "densenet121": Architecture(partial(densenet, depths=(6, 12, 24, 16))),
    "densenet161": Architecture(partial(densenet, depths=(6, 12, 36, 24), growth=48)),
    "densenet169": Architecture(partial(densenet, depths=(6, 12, 32, 32))),
    "densenet201": Architecture(partial(densenet, depths=(6, 12, 48, 32))),
}
