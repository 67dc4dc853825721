"""`Config`, the request that every command takes."""

import os
from pathlib import Path
from typing import Any, Self

from imgclsmob_tp.config.merging import over_file
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.config.schema import Settings


class Config(Settings):
    """What is asked for: the flags, as fields. `None` leaves a setting to be worked out from the model or data."""

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], /, **changes: Any) -> Self:
        """A recipe's settings, or a config file's, under `changes`: what `train --config` makes of them."""
        return over_file(cls, find_config(Path(file)), cls(**changes).given(), "train")
