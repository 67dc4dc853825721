"""EfficientNet (Tan and Le, arXiv:1905.11946), its Lite and Edge forms, and TinyNet (Han et al., arXiv:2010.14819).

Names with `tf_` pad and normalise as the TensorFlow original does.
"""

from dataclasses import replace

from model_zoo.blocks import round_width
from model_zoo.families.mbconv import Design, Unit, deepened, repeat, variants, widened
from model_zoo.layers import relu, relu6

_B0 = [
    repeat(Unit("inverted", width, kernel, stride, expansion, excite=True), depth)
    for depth, width, kernel, stride, expansion in [
        (1, 16, 3, 1, 1),
        (2, 24, 3, 2, 6),
        (2, 40, 5, 2, 6),
        (3, 80, 3, 2, 6),
        (3, 112, 5, 1, 6),
        (4, 192, 5, 2, 6),
        (1, 320, 3, 1, 6),
    ]
]
# How much wider and deeper than B0.
_SCALES = {"b0": (1, 1), "b1": (1, 1.1), "b2": (1.1, 1.2), "b3": (1.2, 1.4), "b4": (1.4, 1.8), "b5": (1.6, 2.2)}
_SCALES |= {"b6": (1.8, 2.6), "b7": (2, 3.1), "b8": (2.2, 3.6), "l2": (4.3, 5.3)}
_TINY_SCALES = {"a": (1, 1.2), "b": (0.75, 1.1), "c": (0.54, 0.85), "d": (0.54, 0.695), "e": (0.51, 0.6)}


def scaled(wider: float, deeper: float) -> Design:
    return Design(widened(deepened(_B0, deeper), wider), round_width(32 * wider), round_width(1280 * wider))


def lite(wider: float, deeper: float) -> Design:
    """Without squeeze and excitation, and with ends that do not grow."""
    stages = [[unit._replace(excite=False) for unit in stage] for stage in _B0]
    return Design(widened(deepened(stages, deeper, keep_ends=True), wider), activation=relu6)


def edge(wider: float, deeper: float) -> Design:
    """For the Edge TPU: plain convolutions early on, and ReLU."""
    stem, first = round_width(32 * wider), round_width(24 * wider)
    stages = [repeat(Unit("fused", 24, expansion=4, skip=False), 1)]
    stages += [repeat(Unit("fused", width, 3, 2, 8), depth) for width, depth in ((32, 2), (48, 4))]
    stages += [
        repeat(Unit("inverted", width, 5, stride, 8), n) for width, stride, n in ((96, 2, 5), (144, 1, 4), (192, 2, 2))
    ]
    (start, *rest), *later = widened(deepened(stages, deeper), wider)
    start = start._replace(expansion=4 * first / stem)  # it widens as if it followed one of its own kind
    return Design([[start, *rest], *later], stem, round_width(1280 * wider), relu)


def tiny(wider: float, deeper: float) -> Design:
    return Design(widened([repeat(stage[0], max(1, round(len(stage) * deeper))) for stage in _B0], wider))


def as_tensorflow(designs: dict[str, Design]) -> dict[str, Design]:
    return {f"tf_{name}": replace(design, as_tensorflow=True, epsilon=1e-3) for name, design in designs.items()}


_DESIGNS = {f"efficientnet_{size}": scaled(*scale) for size, scale in _SCALES.items()}
_DESIGNS |= {f"efficientnet_lite{number}": lite(*_SCALES[f"b{number}"]) for number in range(5)}
_DESIGNS |= {f"efficientnet_e{size}": edge(*_SCALES[scale]) for size, scale in (("s", "b0"), ("m", "b1"), ("l", "b3"))}
# Pruning left zeros in these networks' weights, and their shapes as they were.
_PRUNED = {f"efficientnet_e{size}_pruned": _DESIGNS[f"efficientnet_e{size}"] for size in "sl"}
VARIANTS = variants(
    _DESIGNS
    | as_tensorflow(_DESIGNS)
    | _PRUNED
    | {f"tinynet_{size}": tiny(*scale) for size, scale in _TINY_SCALES.items()}
)
