"""What changes over a run, the rate and the image size; and the defaults of the batch size and rate."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import counts
from imgclsmob_tp.data.images.proportions import size_with_aspect

_BATCH_SIZE = 64
_FEW_STEPS = 16
_SMALL_BATCH_SIZE = 8  # BatchNorm gets noisy below this
_LARGEST_BATCH_WITHOUT_WARMUP = 512
_PRETRAINED_SHARE = 0.5
_STEP_SHARES = (30 / 90, 60 / 90, 80 / 90)
_RATES_AT_256 = {"adam": 1e-3, "adamw": 1e-3, "rmsprop": 1e-4, "lamb": 2e-3, "muon": 1e-3}


@dataclass(frozen=True)
class Schedule:
    """A linear rise, then the shape. Linear and cosine reach 0 only after the last step."""

    peak: float
    warmup_steps: int
    total_steps: int
    shape: str = "linear"
    factor: float = 1  # of each drop of a staircase
    drops: tuple[int, ...] = ()  # the first step after each drop

    @classmethod
    def of(cls, config: Config, steps_per_epoch: int) -> Schedule:
        """`config` must have its rate and warm-up."""
        assert config.lr and config.warmup_epochs is not None
        epochs, asked = config.num_epochs, counts(config.lr_decay_epochs)
        factor, drops = 1.0, []
        if config.schedule == "step":
            factor, drops = 0.1, list(asked or {max(1, round(share * epochs)) for share in _STEP_SHARES})
        elif config.schedule == "exponential":
            period = asked[0] if asked else 2
            factor, drops = 0.94, list(range(period, epochs, period))
        return cls(
            config.lr,
            round(config.warmup_epochs * steps_per_epoch),
            epochs * steps_per_epoch,
            config.schedule,
            config.lr_decay or factor,
            tuple(epoch * steps_per_epoch for epoch in sorted(drops)),
        )

    def rate(self, step: int) -> float:
        """The rate of the 0-based `step`."""
        height = self.peak * self.factor ** bisect_right(self.drops, step)
        if step < self.warmup_steps:
            return height * (step + 1) / (self.warmup_steps + 1)
        left, span = max(0, self.total_steps - step), max(1, self.total_steps - self.warmup_steps)
        if self.shape == "cosine":
            return height * math.sin(math.pi / 2 * left / span) ** 2
        return height * left / span if self.shape == "linear" else height


def training_sizes(config: Config, full: tuple[int, int]) -> list[tuple[int, int]]:
    """Each epoch's image height and width. A run of fewer epochs than sizes still ends at the last."""
    sides, epochs = counts(config.train_sizes) or full[:1], config.num_epochs
    heights = [sides[math.ceil(epoch * len(sides) / epochs) - 1] for epoch in range(1, epochs + 1)]
    if config.resize_mode == "whole" and config.train_sizes:  # each side stands for an area, as --input-size does
        return [size_with_aspect((side, side), full[1] / full[0]) for side in heights]
    return [(height, max(1, round(height * full[1] / full[0]))) for height in heights]


def default_batch_size(samples: int, lanes: int) -> int:
    """64, halved while an epoch would have only a few steps."""
    size = _BATCH_SIZE
    while size > 2 and samples // (lanes * size) < (_FEW_STEPS if size > _SMALL_BATCH_SIZE else 1):
        size //= 2
    return size


def default_rate(optimizer: str, global_batch: int, pretrained: bool) -> float:
    """SGD's rate grows with the batch, and the others' with its square root."""
    size = global_batch / 256
    rate = _RATES_AT_256[optimizer] * math.sqrt(size) if optimizer in _RATES_AT_256 else 0.1 * size
    return float(f"{rate * (_PRETRAINED_SHARE if pretrained else 1):.6g}")


def derived_rate(config: Config, global_batch: int) -> float:
    """The rate of a run without --lr. One that --start-epoch continues is no fine-tuning."""
    pretrained = bool(config.use_pretrained or config.resume) and config.start_epoch == 1
    return default_rate(config.optimizer_name, global_batch, pretrained)


def default_warmup_epochs(global_batch: int, epochs: int) -> float:
    return min(5.0, epochs / 10) if global_batch > _LARGEST_BATCH_WITHOUT_WARMUP else 0.0
