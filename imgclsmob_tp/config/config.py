"""`Config`, the request that every command takes."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from imgclsmob_tp.config.data_settings import DataSettings
from imgclsmob_tp.config.merging import merged_with_each_version
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import data_specs


class Config(Settings):
    """What is asked for: the flags, as fields. `None` leaves a setting to be worked out from the model or data."""

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], /, **changes: Any) -> Self:
        """A recipe's settings, or a config file's, under `changes`: what `train --config` makes of them."""
        versions = merged_with_each_version(find_config(Path(file)), cls(**changes).given(), "train")
        config, *earlier = (cls(**settings) for settings in versions)
        object.__setattr__(config, "_earlier_versions", earlier)
        return config

    @property
    def recipe_versions(self) -> list[Self]:
        """This request, and if it is `from_file`'s, the same under the other files that its run may have begun with."""
        return [self, *vars(self).get("_earlier_versions", ())]

    @property
    def data(self) -> DataSettings:
        values = {each.name: getattr(self, each.name) for each in fields(DataSettings) if each.name != "given"}
        values |= {name: data_specs(values[name]) for name in ("train_data", "val_data", "test_data")}
        return DataSettings(**values, given=frozenset(self.given().keys() & values.keys()))
