"""Settings: their schema, the files and recipes that hold them, and how those are merged."""

from imgclsmob_tp.config.config import Config
from imgclsmob_tp.config.schema import DEFAULTS, SETTINGS
from imgclsmob_tp.config.slices import DataSettings

__all__ = ["DEFAULTS", "SETTINGS", "Config", "DataSettings"]
