"""What a head with `head_stages` reads: the pooled features, and statistics of the last stages' maps.

Earlier stages see texture that the last one has lost, and a maximum sees a spot that a mean would drown.
"""

from dataclasses import replace

import tensorflow as tf

from model_zoo.errors import UserError
from model_zoo.layers import batch_norm, global_avg_pool
from model_zoo.options import PATCH_BANK
from model_zoo.scope import Scope, Tensor
from model_zoo.stage_layout import EPSILON, POOLED, STATISTICS, damping, part_name
from model_zoo.weights.model_file import ModelInfo

STATISTICS_SCOPE = "stage_statistics"  # the name scope of their ops
_LEAST_VARIANCE = 1e-8  # it keeps the gradient of a constant channel's deviation finite


def collecting(net: Scope, info: ModelInfo) -> Scope:
    """The scope to give to both the body and the head, so that the head gets the stages that it reads."""
    if info.options.keys().isdisjoint(("head_stages", PATCH_BANK)):
        return net
    return replace(net, stages={} if net.stages is None else net.stages, class_tokens={})


def joined_parts(net: Scope, info: ModelInfo, features: Tensor) -> dict[str, Tensor]:
    """Vectors by their names. The last stage comes first, so that fewer stages give the start of what more give."""
    assert net.stages is not None and net.class_tokens is not None
    count, stages = info.options["head_stages"], list(net.stages)
    if count > len(stages):
        raise UserError(
            f"The head is to read {count} stages, and {info.name} marks {len(stages)}. Lower --head-stages, or pass "
            "the maps of your own network through net.mark_stage."
        )
    parts = {POOLED: tf.cast(global_avg_pool(features), tf.float32)}
    for number, stage in enumerate(reversed(stages[-count:]), start=1):
        values = _statistics(net.stages[stage], net.class_tokens.get(stage))
        parts |= {part_name(number, name): value for name, value in zip(STATISTICS, values, strict=False)}
    return parts


def _statistics(maps: Tensor, class_token: Tensor | None) -> list[Tensor]:
    with tf.name_scope(STATISTICS_SCOPE):
        maps = tf.cast(maps, tf.float32)
        mean = tf.reduce_mean(maps, (1, 2), keepdims=True)
        deviation = tf.sqrt(tf.reduce_mean(tf.square(maps - mean), (1, 2)) + _LEAST_VARIANCE)
        values = [mean[:, 0, 0], tf.reduce_max(maps, (1, 2)), deviation]
        return values if class_token is None else [*values, tf.cast(class_token, tf.float32)]


def standardised(net: Scope, parts: dict[str, Tensor]) -> Tensor:
    """One vector. The parts differ in scale by thousands, which neither an optimizer nor int8 would bear."""
    factor = damping({name: value.shape[-1] for name, value in parts.items()})
    normalised = [batch_norm(net.exact() / f"{name}/bn", value, epsilon=EPSILON) for name, value in parts.items()]
    return tf.cast(factor * tf.concat(normalised, -1), net.dtype)
