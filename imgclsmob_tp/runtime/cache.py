"""The cache folder."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """Where the demo data, indexes and copies of shards are kept."""
    if chosen := os.environ.get("IMGCLSMOB_TP_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "imgclsmob-tp"
