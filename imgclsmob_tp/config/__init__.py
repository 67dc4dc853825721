"""Settings: their schema, the files and recipes that hold them, and how those are merged."""

from imgclsmob_tp.config.schema import DEFAULTS, SETTINGS, Config

__all__ = ["DEFAULTS", "SETTINGS", "Config"]
