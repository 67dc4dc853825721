"""The settings that only `pack` has. They say how shards are written, and are no part of a `Config`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imgclsmob_tp.config.setting import NOT_NEGATIVE, POSITIVE, Rule, Setting

GROUP = "packing"
_QUALITY = Rule(lambda value: 1 <= value <= 100, "from 1 to 100")
# fmt: off
PACK_SETTINGS: dict[str, tuple[Any, Setting]] = {
    "format": ("webdataset", Setting(str, GROUP, "the shards' format", choices=("webdataset", "tfrecord"))),
    "short_side": (None, Setting(int, GROUP, "scale larger images down to this shorter side", "N", rule=POSITIVE)),
    "encoding": ("original", Setting(str, GROUP, "original keeps a file's bytes unless it is scaled, then uses JPEG; "
                                     "raw needs no decoding", choices=("original", "jpeg", "raw"))),
    "quality": (90, Setting(int, GROUP, "of the JPEGs that are written", "N", rule=_QUALITY)),
    "shard_size": (1000, Setting(int, GROUP, "the most images in a shard", "N", rule=POSITIVE)),
    "seed": (0, Setting(int, GROUP, "decides the shuffle", "N", rule=NOT_NEGATIVE)),
}
# fmt: on


@dataclass(frozen=True)
class PackSettings:
    format: str
    encoding: str
    short_side: int | None
    quality: int
    shard_size: int
    seed: int

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> PackSettings:
        """A setting that is absent or None has its default."""
        values = {
            name: default if given.get(name) is None else setting.checked(name, given[name])
            for name, (default, setting) in PACK_SETTINGS.items()
        }
        return cls(**values)
