"""MnasNet (Tan et al., arXiv:1807.11626)."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn, inverted_residual, units
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

Unit = tuple[int, int, int, bool]  # width, kernel, expansion, and whether it squeezes and excites


def mnasnet(net: Scope, x: Tensor, stem: tuple[int, int], stages: Sequence[Sequence[Unit]], last: int) -> Tensor:
    x = conv_bn(net / "init_block/conv1", x, stem[0], 3, stride=2)
    x = inverted_residual(net / "init_block/conv2", x, stem[1])
    for unit, stage, index, (width, kernel, expansion, excite) in units(net, stages):
        x = net.mark_stage(stage, inverted_residual(unit, x, width, kernel, 1 if index else 2, expansion, excite))
    x = inverted_residual(net / "final_block/conv1", x, last, expansion=6)
    return conv_bn(net / "final_block/conv2", x, 1280, 1)


_B1 = [
    [(24, 3, 3, False)] * 3,
    [(40, 5, 3, False)] * 3,
    [(80, 5, 6, False)] * 3 + [(96, 3, 6, False)] * 2,
    [(192, 5, 6, False)] * 4,
]
_A1 = [
    [(24, 3, 6, False)] * 2,
    [(40, 5, 3, True)] * 3,
    [(80, 3, 6, False)] * 4 + [(112, 3, 6, True)] * 2,
    [(160, 5, 6, True)] * 3,
]
_SMALL = [
    [(16, 3, 3, False)],
    [(16, 3, 6, False)] * 2,
    [(32, 5, 6, True)] * 4 + [(32, 3, 6, True)] * 3,
    [(88, 5, 6, True)] * 3,
]
VARIANTS = {
    "mnasnet_b1": Architecture(partial(mnasnet, stem=(32, 16), stages=_B1, last=320)),
    "mnasnet_a1": Architecture(partial(mnasnet, stem=(32, 16), stages=_A1, last=320)),
    "mnasnet_small": Architecture(partial(mnasnet, stem=(8, 8), stages=_SMALL, last=144)),
}
