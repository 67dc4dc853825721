"""A backbone that gives the statistics of its stages beside its pooled features, in one pass."""

from dataclasses import replace

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.workflows.features.backbone import Backbone
from imgclsmob_tp.workflows.features.feature_cache import open_feature_cache
from model_zoo.stage_layout import part_widths

_MOST_VALUES = 2**30  # 4 GB, in the table that the regression reads at every step


def with_stages(backbone: Backbone, images: int, config: Config) -> tuple[Backbone, dict[int, int]]:
    """The backbone to embed with, and the candidates: numbers of stages, and how many of its features each takes."""
    pooled, stages = _stage_shapes(backbone, config)
    if (config.head_stages or 0) > len(stages):
        raise UserError(f"{backbone.info.name} marks {len(stages)} stages. Give at most that as --head-stages.")
    counts = [config.head_stages] if config.head_stages is not None else sorted({0, len(stages)})
    widths = {count: sum(part_widths(pooled, stages[:count]).values()) for count in counts}
    if len(counts) > 1 and images * widths[counts[-1]] > _MOST_VALUES:
        log.info(
            f"With so many images, the stages' features would take {4e-9 * images * widths[counts[-1]]:.0f} GB, so "
            "only the pooled ones are used. --head-stages %d joins them all the same.",
            counts[-1],
        )
        widths = {0: pooled}
    if not (most := max(widths)):
        return backbone, widths
    info = replace(backbone.info, options=backbone.info.options | {"head_stages": most})
    return replace(backbone, info=info, pooled_width=pooled, stage_shapes=tuple(stages[:most])), widths


def _stage_shapes(backbone: Backbone, config: Config) -> tuple[int, list[tuple[int, int]]]:
    """They are kept with the features, so that a probe of cached ones need not load TensorFlow."""
    key = b"what are the stages?" + backbone.digest
    with open_feature_cache(config.cache_gb) as cache:
        (sizes,) = cache.get([key])
        if sizes is None:
            load_tensorflow()
            from model_zoo.trace import stage_shapes

            pooled, stages = stage_shapes(backbone.info)
            sizes = np.array([pooled, *np.ravel(stages)])
            cache.put([key], sizes[None])
    pooled, *rest = map(int, sizes)
    return pooled, list(zip(rest[::2], rest[1::2], strict=True))
