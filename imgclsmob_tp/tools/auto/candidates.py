"""The networks that `auto` chooses among, and a candidate: one of them with its size, its view and its training."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from imgclsmob_tp.config.setting import tile_grid
from imgclsmob_tp.models.names import DEFAULT_BACKBONE
from imgclsmob_tp.runtime.logs import counted

USUAL_SIDE, LEAST_SIDE = 224, 96


class Network(NamedTuple):
    """The costs are only first guesses, which `costs` scales to what this machine's trials take."""

    title: str
    weights: Mapping[str, Any]  # the settings that name them
    megabytes: float  # of its body, in float32
    work: float  # the time for an image of the usual side in float32, as a share of DINOv2-S's
    training_work: float = 4  # a block's time in training, as a multiple of its time in scoring
    first_side: int = USUAL_SIDE
    patch: int = 16  # its sides are multiples of this
    least_side: int = 0  # below it, a smaller network does better in the same time

    @property
    def is_small(self) -> bool:
        return self.work < 0.3


def _published(name: str) -> dict[str, Any]:
    return {"model": name, "use_pretrained": True}


# In the order in which they are tried. All these weights are under the Apache licence.
NETWORKS = (
    Network("ConvNeXt-T", _published("convnext_tiny.fb_in22k"), 111, 0.8, 3.2, first_side=160, least_side=LEAST_SIDE),
    Network("DINOv2-S", _published(DEFAULT_BACKBONE), 87, 1, 3, patch=14, least_side=LEAST_SIDE),
    Network("SigLIP-B", _published("hf-hub:google/siglip-base-patch16-224"), 372, 2.4, 3, least_side=USUAL_SIDE),
    Network("DINOv2-B", _published("hf-hub:facebook/dinov2-base"), 343, 3.2, 3, patch=14, least_side=USUAL_SIDE),
    Network("MobileNetV3-L", _published("mobilenetv3_large_100.ra_in1k"), 17, 0.09, 9),
    Network("EfficientNet-B0", _published("efficientnet_b0.ra_in1k"), 16.2, 0.13, 9),
    Network("MobileNetV3-S", _published("mobilenetv3_small_100.lamb_in1k"), 6.2, 0.035, 9),
)


@dataclass(frozen=True)
class Tuning:
    blocks: int  # the last ones, which are trained
    frozen: int
    epochs: int
    flip: str
    head_stages: int
    teacher: Candidate | None = None


@dataclass(frozen=True)
class Candidate:
    """A probe, or with `tuning` a fine-tuning. None stands for a setting that the user has fixed."""

    network: str  # its title
    side: int
    resize_mode: str | None
    tiles: str | None = None
    samples: int | None = None  # how many of the training images it learns from. None is all
    tuning: Tuning | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Candidate:
        if tuning := stored["tuning"]:
            tuning = Tuning(**tuning | {"teacher": tuning["teacher"] and cls.from_json(tuning["teacher"])})
        return cls(**{**stored, "tuning": tuning})

    @property
    def design(self) -> Candidate:
        """The probe of the same network and input on all images. A design's trials differ only in their effort."""
        return replace(self, samples=None, tuning=None)

    @property
    def area(self) -> float:
        """The pixels that the network sees of an image, as a multiple of the usual."""
        rows, columns = tile_grid(self.tiles or "1x1")
        return rows * columns * (self.side / USUAL_SIDE) ** 2

    @property
    def name(self) -> str:
        words = [f"{self.network} at {self.side} px", self.resize_mode, self.tiles and f"{self.tiles} tiles"]
        if tuning := self.tuning:
            blocks = f"last {counted(tuning.blocks, 'block')}" if tuning.frozen else "all blocks"
            words.append(f"distilled from {tuning.teacher.network}" if tuning.teacher else f"{blocks} tuned")
            words.append(f"{tuning.epochs} epochs")
        return ", ".join(filter(None, words))

    @property
    def epochs(self) -> int:
        return self.tuning.epochs if self.tuning else 0

    def with_epochs(self, epochs: int) -> Candidate:
        assert self.tuning is not None
        return replace(self, tuning=replace(self.tuning, epochs=epochs))

    def input_settings(self) -> dict[str, Any]:
        settings = {"input_size": self.side, "resize_mode": self.resize_mode, "tiles": self.tiles}
        return {name: value for name, value in settings.items() if value}
