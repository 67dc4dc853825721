"""BEiT (Bao et al., arXiv:2106.08254) and its v2 (arXiv:2208.06366): a ViT with relative positions in every unit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from model_zoo.families.vit import vit
from model_zoo.families.vit_table import Vit
from model_zoo.registry import Architecture
from model_zoo.relative_positions import learned_bias
from model_zoo.scope import Scope, Tensor

_BASE = Vit(grid=0, qkv="joined_qv", layer_scale=0.1, pool="mean", final_norm="after_pool")
_LARGE = replace(_BASE, width=1024, depth=24, heads=16, mlp_width=4096, layer_scale=1e-5)


def beit(net: Scope, x: Tensor, shape: Vit, trained_size: Sequence[int], **options: Any) -> Tensor:
    trained = trained_size[0] // shape.patch, trained_size[1] // shape.patch
    return vit(net, x, shape, partial(learned_bias, trained=trained, class_token=True), **options)


VARIANTS = {
    f"{name}_patch16_{side}": Architecture(partial(beit, shape=shape, trained_size=(side, side)))
    for name, shape, sides in [
        ("beit_base", _BASE, (224, 384)),
        ("beit_large", _LARGE, (224, 384, 512)),
        ("beitv2_base", replace(_BASE, layer_scale=1e-5), (224,)),
        ("beitv2_large", _LARGE, (224,)),
    ]
    for side in sides
}
