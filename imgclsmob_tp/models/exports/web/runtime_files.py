"""The two files of onnxruntime-web that the page loads, so that it needs no CDN. npm fetches them once."""

import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from imgclsmob_tp.runtime import cache
from imgclsmob_tp.runtime.logs import log

PACKAGE = "onnxruntime-web@1.31.1"

# Some web servers do not know .mjs as a script, and a browser then refuses it.
_FILES = {"ort.js": "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm"}
_MOST_SECONDS = 300


class _NotFetched(Exception):
    pass


def runtime_folder() -> Path:
    """In the cache. It does not exist if `fetch_runtime` has warned."""
    return cache.cache_dir() / "web" / PACKAGE.replace(".", "-")


def fetch_runtime() -> None:
    try:
        cache.make_whole(runtime_folder(), _fetch, PACKAGE)
    except _NotFetched as error:
        log.warning(
            "The page will not work: it needs onnxruntime-web, and %s. Export again where npm can fetch that package. "
            "classifier.js works as it is in a project that has it.",
            error,
        )


def _fetch(folder: Path) -> None:
    if not (npm := shutil.which("npm")):
        raise _NotFetched("npm is not installed")
    with tempfile.TemporaryDirectory() as download:
        log.info("Fetching %s with npm.", PACKAGE)
        command = [npm, "pack", PACKAGE, "--ignore-scripts", "--prefer-offline", "--fetch-retries=0", "--silent"]
        try:
            subprocess.run(
                [*command, "--pack-destination", download], capture_output=True, check=True, timeout=_MOST_SECONDS
            )
        except subprocess.SubprocessError:
            raise _NotFetched(f"`npm pack {PACKAGE}` failed") from None
        wanted = {f"package/dist/{theirs}": ours for ours, theirs in _FILES.items()}
        with tarfile.open(next(Path(download).glob("*.tgz"))) as archive:
            for member in archive:
                if member.name in wanted and (file := archive.extractfile(member)):
                    (folder / wanted[member.name]).write_bytes(file.read())
