"""Settings: their schema, the files and recipes that hold them, and how those are merged."""

from imgclsmob_tp.config.config import Config
from imgclsmob_tp.config.data_settings import DataSettings
from imgclsmob_tp.config.schema import DEFAULTS, SETTINGS

__all__ = ["DEFAULTS", "SETTINGS", "Config", "DataSettings"]
