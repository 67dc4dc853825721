"""CoAtNet (Dai et al., arXiv:2106.04803) in timm's variations: two stages of MBConv, then two of attention."""

from dataclasses import replace
from functools import partial

from model_zoo.families.maxvit import Shape, variants
from model_zoo.layers import relu

_coatnet = partial(Shape, groupings=(), excitation=4)
_NANO = _coatnet(64, (3, 4, 6, 3), conv_bias=True)
_1 = _coatnet(96, (2, 6, 14, 2), pre_activation=True, excite_activation=relu)
_EARLY_1 = replace(_1, excites_early=True, shortcut_bias=False)
_0 = replace(_EARLY_1, depths=(2, 3, 7, 2))
_2 = _coatnet(128, (2, 6, 14, 2), (64, 128), pre_activation=True)
VARIANTS = variants(
    {
        "coatnet_nano_rw": (replace(_NANO, pools_first=True), (224,)),
        "coatnet_0_rw": (replace(_0, pools_first=True), (224,)),
        "coatnet_bn_0_rw": (replace(_0, batch_norms=True), (224,)),
        "coatnet_1_rw": (_EARLY_1, (224,)),
        "coatnet_2_rw": (_2, (224,)),
        "coatnet_3_rw": (replace(_2, width=192, stem=(96, 192), layer_scale=1e-6), (224,)),
        "coatnet_rmlp_nano_rw": (replace(_NANO, position_width=384), (224,)),
        "coatnet_rmlp_1_rw": (replace(_EARLY_1, pools_first=True, max_pools=True, position_width=384), (224,)),
        "coatnet_rmlp_1_rw2": (replace(_1, position_width=512), (224,)),
        "coatnet_rmlp_2_rw": (replace(_2, layer_scale=1e-6, position_width=512), (224, 384)),
        "coatnext_nano_rw": (replace(_NANO, convnext_scale=1e-5), (224,)),
    }
)
