"""A frozen network without its head."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.cache import remembered
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.options import HEAD, HEAD_OPTIONS
from model_zoo.probing import with_probe_pooling
from model_zoo.stage_layout import part_name, part_widths
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource

_MOST_VALUES = 2**30  # 4 GB, in the table that the regression reads at every step


@dataclass(frozen=True)
class Backbone:
    source: WeightSource
    hardware: Hardware
    info: ModelInfo  # it has no classes
    weights: Weights
    digest: bytes  # of all that decides an image's features
    # Only for a backbone whose features go on with its stages' statistics. See `stage_layout.part_widths`.
    pooled_width: int | None = None
    stage_shapes: tuple[tuple[int, int], ...] = ()
    dtype: str = "float32"  # the type that it computes in

    @classmethod
    def of(cls, model: Model, hardware: Hardware) -> Backbone:
        """The model's body. Models that differ only in their heads have the same digest."""
        source, info = model.weights, model.info
        assert source.read is not None
        whole = source.read()
        weights = {name: array for name, array in whole.items() if not name.startswith(f"{HEAD}/")}
        options = {name: value for name, value in info.options.items() if name not in HEAD_OPTIONS}
        body = ModelInfo(info.name, (), info.preprocessing, options)
        hashed = hashlib.sha256(json.dumps([info.name, options, info.preprocessing.to_json()], sort_keys=True).encode())
        hashed.update(Path(model.code_file).expanduser().read_bytes() if model.code_file else b"")
        for name in sorted(weights):
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(weights[name]).data)
        return cls(replace(source, read=lambda: whole), hardware, body, weights, hashed.digest())

    @classmethod
    def for_linear_head(cls, model: Model, hardware: Hardware) -> Backbone:
        """With the pooling that suits a linear head best."""
        return cls.of(replace(model, info=with_probe_pooling(model.info)), hardware)

    @property
    def has_linear_head(self) -> bool:
        """Whether the network's own head is one dense layer on the pooled features."""

        def trace_head() -> bool:
            load_tensorflow()
            from model_zoo.forward import is_linear_on_pooled_features

            return is_linear_on_pooled_features(replace(self.info, options={}))

        return self._remembered("has_linear_head", trace_head)

    def marked_stages(self) -> tuple[int, list[tuple[int, int]]]:
        """The width of the pooled features, and the shapes of the stages."""

        def trace_stages() -> object:
            load_tensorflow()
            from model_zoo.trace import stage_shapes

            return stage_shapes(self.info)

        pooled, stages = self._remembered("stages", trace_stages)
        return pooled, list(map(tuple, stages))

    def early_maxima(self) -> dict[int, np.ndarray]:
        """For tiles: where the features have the maxima of the first stage, and of all but the last, by their number.

        A small flaw in a large image moves only those. The means and the last stage tell what else the image shows.
        """
        if not (self.info.preprocessing.tiles and self.pooled_width and len(self.stage_shapes) > 1):
            return {}
        widths = part_widths(self.pooled_width, self.stage_shapes)
        parts, last = np.repeat(list(widths), list(widths.values())), len(self.stage_shapes)
        return {
            count: np.flatnonzero(np.isin(parts, [part_name(last - earlier, "max") for earlier in range(count)]))
            for count in (last - 1, 1)
        }

    def _remembered(self, fact: str, work_out: Callable[[], object]) -> Any:
        """So that a command whose features are all in the cache need not load TensorFlow."""
        return remembered("networks", fact.encode() + self.digest, work_out)


def with_stages(backbone: Backbone, images: int, head_stages: int | None) -> tuple[Backbone, dict[int, int]]:
    """The backbone to embed with, and the candidates: numbers of stages, and how many of its features each takes."""
    pooled, stages = backbone.marked_stages()
    if (head_stages or 0) > len(stages):
        raise UserError(f"{backbone.info.name} marks {len(stages)} stages. Give at most that as --head-stages.")
    counts = [head_stages] if head_stages is not None else sorted({0, len(stages)})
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
