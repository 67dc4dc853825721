"""A run's steps: their lanes and batch size, and the rate and the image size that each has."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import counts
from imgclsmob_tp.data.images.proportions import size_with_aspect
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.formats.checkpoint import Checkpoint
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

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
    def of(cls, settings: Settings, steps_per_epoch: int) -> Schedule:
        """`settings` must have its rate and warm-up."""
        assert settings.lr and settings.warmup_epochs is not None
        epochs, asked = settings.num_epochs, counts(settings.lr_decay_epochs)
        factor, drops = 1.0, []
        if settings.schedule == "step":
            factor, drops = 0.1, list(asked or {max(1, round(share * epochs)) for share in _STEP_SHARES})
        elif settings.schedule == "exponential":
            period = asked[0] if asked else 2
            factor, drops = 0.94, list(range(period, epochs, period))
        return cls(
            settings.lr,
            round(settings.warmup_epochs * steps_per_epoch),
            epochs * steps_per_epoch,
            settings.schedule,
            settings.lr_decay or factor,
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


def training_sizes(settings: Settings, full: tuple[int, int]) -> list[tuple[int, int]]:
    """Each epoch's height and width, of an image or of a tile. A run of fewer epochs than sizes ends at the last."""
    sides, epochs = counts(settings.train_sizes) or full[:1], settings.num_epochs
    heights = [sides[math.ceil(epoch * len(sides) / epochs) - 1] for epoch in range(1, epochs + 1)]
    if settings.resize_mode == "whole" and settings.train_sizes:  # each side stands for an area, as --input-size does
        return [size_with_aspect((side, side), full[1] / full[0]) for side in heights]
    return [(height, max(1, round(height * full[1] / full[0]))) for height in heights]


def default_batch_size(samples: int, lanes: int) -> int:
    """64, halved while an epoch would have only a few steps."""
    size = _BATCH_SIZE
    while size > 2 and samples // (lanes * size) < (_FEW_STEPS if size > _SMALL_BATCH_SIZE else 1):
        size //= 2
    return size


def batch_size_for_pieces(size: int, pieces: int) -> int:
    """A batch size that was meant for plain images, halved until their pieces take about as much memory."""
    most = max(size, _BATCH_SIZE)
    while size > 3 and size * pieces > most:
        size //= 2
    return size


def default_rate(optimizer: str, global_batch: int, pretrained: bool) -> float:
    """SGD's rate grows with the batch, and the others' with its square root."""
    size = global_batch / 256
    rate = _RATES_AT_256[optimizer] * math.sqrt(size) if optimizer in _RATES_AT_256 else 0.1 * size
    return float(f"{rate * (_PRETRAINED_SHARE if pretrained else 1):.6g}")


def derived_rate(settings: Settings, global_batch: int) -> float:
    """The rate of a run without --lr. One that --start-epoch continues is no fine-tuning."""
    pretrained = bool(settings.use_pretrained or settings.resume) and settings.start_epoch == 1
    return default_rate(settings.optimizer_name, global_batch, pretrained)


def default_warmup_epochs(global_batch: int, epochs: int) -> float:
    return min(5.0, epochs / 10) if global_batch > _LARGEST_BATCH_WITHOUT_WARMUP else 0.0


def choose_lanes(request: Settings, checkpoint: Checkpoint | None, hosts: int, rank: int, samples: int) -> Lanes:
    """A run keeps its lanes: accumulation follows the hardware, unless --accum-steps itself was changed."""
    if request.global_batch and request.batch_size:
        return Lanes(request.towers, _passes_for_global_batch(request, hosts, samples), hosts, rank)
    accum_steps = request.accum_steps or 1
    if checkpoint and request.accum_steps in (None, checkpoint.run.asked_accum_steps):
        count, devices = checkpoint.run.identity["lanes"], hosts * request.towers
        if count % devices == 0:
            accum_steps = count // devices
        elif not request.allow_changes:
            fitting = ", ".join(str(number) for number in range(1, count + 1) if count % number == 0)
            raise UserError(
                f"This run has {count} lanes, which {devices} towers cannot share evenly. "
                f"Set --num-gpus so that the towers of all hosts number one of: {fitting}."
            )
    return Lanes(request.towers, accum_steps, hosts, rank)


def _passes_for_global_batch(request: Settings, hosts: int, samples: int) -> int:
    assert request.global_batch and request.batch_size
    devices = hosts * request.towers
    passes, rest = divmod(request.global_batch, devices * request.batch_size)
    if rest or request.accum_steps not in (None, passes):
        asked = f" x --accum-steps {request.accum_steps}" if request.accum_steps else ""
        raise UserError(
            f"--global-batch {request.global_batch} cannot be made of {devices} towers x --batch-size "
            f"{request.batch_size}{asked}. Change one of these."
        )
    if 0 < (fitting := samples // (devices * request.batch_size)) < passes:
        log.warning(
            f"There are only {samples:,} training images, so a step takes {fitting * devices * request.batch_size:,}, "
            f"not --global-batch {request.global_batch}. The rate may not suit that."
        )
        return fitting
    return passes
