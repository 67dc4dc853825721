"""Where weight files are kept, and writing one so that it is whole or absent."""

import os
import tempfile
from pathlib import Path


def weights_cache() -> Path:
    """The folder for downloaded and hand-placed weights."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "imgclsmob-tp")
    return Path(os.environ.get("IMGCLSMOB_TP_CACHE") or usual).expanduser() / "weights"


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder, Path(folder, path.name).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file)
        Path(file.name).replace(path)
