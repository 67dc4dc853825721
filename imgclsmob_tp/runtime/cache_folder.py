"""Where the cache is. Both the cache and the receipts of the outputs ask, and the first imports the second."""

import os
from pathlib import Path


def cache_dir() -> Path:
    if chosen := os.environ.get("IMGCLSMOB_TP_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "imgclsmob-tp"
