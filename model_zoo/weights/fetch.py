"""Downloading and verifying published weights."""

import hashlib
import io
import logging
import re
import zipfile
import zlib
from functools import cache
from pathlib import Path

import requests
import tenacity
from filelock import FileLock
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from model_zoo.errors import UserError
from model_zoo.weights.licences import show_licence
from model_zoo.weights.storage import weights_cache, write_whole
from model_zoo.weights.table import Published

# It honours Retry-After.
RETRY = Retry(total=4, backoff_factor=1, status_forcelist=(408, 425, 429, 500, 502, 503, 504))

_TIMEOUT_SECONDS = 60
_log = logging.getLogger("model_zoo")


def fetch(published: Published) -> Path:
    """The verified file, from this package's cache, the hub's, or its source."""
    show_licence(published.file, published.licence)
    name = published.file.rpartition("/")[2]
    path = weights_cache() / (f"{name}.safetensors" if published.on_hub else name)
    checksum = published.checksum
    if not path.exists():
        if published.on_hub:
            path = _from_hub(published, path)
            blob = path.resolve().name  # the hub's cache names a large file by its SHA-256
            checksum = checksum or (f"sha256:{blob}" if re.fullmatch("[0-9a-f]{64}", blob) else "")
        else:
            _download(published, path)
    with path.open("rb") as file:
        if checksum and not _matches(file, checksum):
            raise UserError(f"{path.resolve()} has the wrong checksum. Delete it, and it will be downloaded again.")
    return path


@cache
def hub_file(repository: str, name: str) -> Path | None:
    """A file of `OWNER/NAME[@REVISION]`, or None if it has none. Offline, the cached one serves."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repo_id, _, revision = repository.partition("@")
    if name != "config.json" and (config := hub_file(repository, "config.json")):
        revision = config.parent.name  # all files come from one commit
        if (cached := try_to_load_from_cache(repo_id, name, revision=revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(repo_id, name, revision=revision or None))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        raise UserError(
            f"Could not get {name} of hf-hub:{repository} ({type(error).__name__}). Check the name and the connection. "
            "A private or gated repository needs `hf auth login`. A folder with its files works too."
        ) from error


def hub_licence(repository: str) -> str:
    """The one that the repository's model card states."""
    import yaml
    from huggingface_hub import metadata_load

    try:
        card = hub_file(repository, "README.md")
        stated = (metadata_load(card) if card else None) or {}
    except (ValueError, yaml.YAMLError):  # the weights may be usable all the same
        stated = {}
    return str(stated.get("license_name") or stated.get("license") or "unknown")


def _from_hub(published: Published, placed: Path) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    where = (published.file, "model.safetensors")
    if isinstance(cached := try_to_load_from_cache(*where, revision=published.revision), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(*where, revision=published.revision))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise _failure(published, placed, type(error).__name__) from error


def _download(published: Published, path: Path) -> None:
    is_zipped = published.url.endswith(".zip")
    placed = path.with_name(f"{path.name}.zip") if is_zipped else path
    try:
        held = FileLock(path.with_name(f".{path.name}.lock")).acquire()
    except OSError as error:
        raise UserError(f"Cannot write to {path.parent}: {error.strerror}. Set IMGCLSMOB_TP_CACHE.") from None
    with held:
        if path.exists():  # another process was first
            return
        try:
            content = placed.read_bytes() if placed.exists() else _get(published.url)
            if is_zipped:
                content = zipfile.ZipFile(io.BytesIO(content)).read(path.name)
            if not _matches(io.BytesIO(content), published.checksum):
                raise ValueError("it has the wrong checksum")
            write_whole(path, content)
        except (OSError, zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
            raise _failure(published, placed, str(error)) from None


# RETRY covers a request up to its headers, and this covers a connection that drops in the body.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(requests.exceptions.ChunkedEncodingError),
    stop=tenacity.stop_after_attempt(5),
    before_sleep=lambda state: _log.warning("The download of %s was cut short. Trying again.", state.args[0]),
    reraise=True,
)
def _get(url: str) -> bytes:
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        reply = session.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
        reply.raise_for_status()
        size, name = int(reply.headers.get("Content-Length", 0)), url.rpartition("/")[2]
        with tqdm.wrapattr(content := io.BytesIO(), "write", total=size, desc=name, disable=None) as counted:
            for piece in reply.iter_content(2**20):
                counted.write(piece)
        return content.getvalue()


def _matches(file: io.BufferedReader | io.BytesIO, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == expected


def _failure(published: Published, placed: Path, cause: str) -> UserError:
    return UserError(
        f"Could not get the weights of {published.model} ({cause}). "
        f"Check the connection, or fetch {published.url} elsewhere and save it as {placed}."
    )
