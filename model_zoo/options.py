"""The options in which two models of one name may differ. A model file records them.

Besides the head's, they let a checkpoint of an unusual size be built by the nearest named network.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

BODY, HEAD = "features", "output"  # the scopes of a model's variables
COLUMN_WEIGHTS = f"{HEAD}/columns/weights"  # no weight decay reaches these few, since they are no `kernel`
PATCH_BANK = "patch_bank"  # a one-class model's head. Its value is a `BankShape`, as a list
HEAD_OPTIONS = ("head_hidden", "head_rank", "head_stages", PATCH_BANK)

Check = Callable[[Any], bool]


class BankShape(NamedTuple):
    stage: int  # whose patches are compared, counted from the last, which is 1
    size: int  # the number of entries
    worst: int  # how many of an image's patches make its score


def _whole(most: float, least: int = 1) -> Check:
    return lambda value: type(value) is int and least <= value <= most


def _one_of(*choices: str) -> Check:
    return lambda value: value in choices


def _for_each_stage(check: Check) -> Check:
    return lambda values: type(values) is list and 1 <= len(values) <= 8 and all(map(check, values))


def _fraction(value: Any) -> bool:
    return type(value) is float and 0 <= value <= 1


def _pair(check: Check) -> Check:
    return lambda values: type(values) is list and len(values) == 2 and all(map(check, values))


def _side_or_pair(check: Check) -> Check:
    return lambda value: check(value) or _pair(check)(value)


def _bank_shape(values: Any) -> bool:
    return type(values) is list and len(values) == len(BankShape._fields) and all(map(_WIDTH, values))


_WIDTH, _DEPTH = _whole(65536), _whole(256)
_HEAD = dict.fromkeys(HEAD_OPTIONS, _whole(float("inf"))) | {PATCH_BANK: _bank_shape}
_STAGES = {"widths": _for_each_stage(_WIDTH), "depths": _for_each_stage(_DEPTH)}
_VIT = {
    **dict.fromkeys(("width", "mlp_width"), _WIDTH),
    **dict.fromkeys(("depth", "heads", "patch", "grid", "grid_columns"), _DEPTH),
    **dict.fromkeys(("layer_norm_epsilon", "layer_scale"), _fraction),
    "registers": _whole(256, least=0),
    "interpolation": _one_of("keys", "bicubic", "antialiased"),
    "qkv": _one_of("joined", "joined_no_bias"),
    "mlp": _one_of("gelu", "gelu_tanh", "quick_gelu", "packed_swiglu"),
    "pool": _one_of("token", "mean", "token_and_mean"),
    "final_norm": _one_of("before_pool", "after_pool"),
}
_TRAINED_SIZE = {"trained_size": _pair(_whole(65536, least=16))}
_SWIN = _TRAINED_SIZE | {
    "width": _WIDTH,
    "patch": _DEPTH,
    **dict.fromkeys(("depths", "heads"), _for_each_stage(_DEPTH)),
    "windows": _for_each_stage(_side_or_pair(_DEPTH)),
}
_BY_FAMILY = {
    "swin": _SWIN,
    "swinv2": _SWIN | {"pretrained_windows": _for_each_stage(_side_or_pair(_whole(256, least=0)))},
    "beit": _TRAINED_SIZE | {"depth": _DEPTH},
    **dict.fromkeys(("maxvit", "coatnet"), _TRAINED_SIZE | {"depths": _for_each_stage(_DEPTH)}),
    "vit": _VIT,
    "eva": _VIT,
    "convnext": _STAGES | {"patch": _DEPTH, "final_epsilon": _fraction, "layer_scale": _fraction},
    "resnet": _STAGES | {"stem_width": _WIDTH},
}


def are_known(options: Mapping[str, Any]) -> bool:
    """Whether some model of this release takes these options."""
    return any(not unfit_options(options, family) for family in _BY_FAMILY)


def unfit_options(options: Mapping[str, Any], family: str | None) -> list[str]:
    """The options that this family lacks, or whose values it cannot build."""
    checks = _HEAD | _BY_FAMILY.get(family or "", {})
    return [name for name, value in options.items() if name not in checks or not checks[name](value)]
