"""Asking a server for a shard, and asking again after a failure that may pass."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from http import HTTPStatus
from typing import BinaryIO, TypeVar

import requests
import tenacity
from urllib3.util import Retry

from imgclsmob_tp.runtime.cache import DISK_FULL

T = TypeVar("T")

ATTEMPTS = 5
BACKOFF = tenacity.wait_exponential(multiplier=0.2, exp_base=4, max=10)

_TIMEOUT_SECONDS = 60
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_AS_STORED = {"Accept-Encoding": "identity"}


def copy_url(url: str, file: BinaryIO) -> None:
    with requests.get(url, headers=_AS_STORED, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        reply.raise_for_status()
        file.writelines(reply.iter_content(2**20))


def copy_output(command: str, file: BinaryIO) -> None:
    """The output passes through this process, so that a full disk is not taken for the command's failure."""
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as run:
            assert run.stdout is not None
            shutil.copyfileobj(run.stdout, file)
        if run.returncode not in (0, 141):
            errors.seek(0)
            raise ConnectionError(f"status {run.returncode}: {errors.read().decode(errors='replace').strip()[-300:]}")


def url_version(url: str) -> str:
    """What the server tells of the content's version. It is empty if that is nothing."""
    reply = requests.head(url, headers=_AS_STORED, allow_redirects=True, timeout=_TIMEOUT_SECONDS)
    try:
        reply.raise_for_status()
    except requests.HTTPError as error:
        if is_refusal(error):  # signed URLs, for one, allow GET alone
            return ""
        raise
    marks = [reply.headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Length")]
    return " ".join(marks) if any(marks[:2]) else ""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in DISK_FULL


def is_refusal(error: BaseException) -> bool:
    """Whether asking again would give the same answer."""
    if (reply := getattr(error, "response", None)) is not None and hasattr(reply, "status_code"):
        status = reply.status_code
        return bool(status == HTTPStatus.NOT_IMPLEMENTED or (400 <= status < 500 and status not in _PASSING_STATUSES))
    return isinstance(error, FileNotFoundError | PermissionError | ValueError) or is_disk_full(error)


def retrying(attempt: Callable[[], T], warn: Callable[[BaseException | None], None]) -> T:
    """The libraries behind fsspec share no base class of errors, so any error but a refusal is tried again."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and not is_refusal(error)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=_pause,
        before_sleep=lambda state: warn(_error(state)),
        reraise=True,
    )(attempt)


def _error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _pause(state: tenacity.RetryCallState) -> float:
    reply = getattr(_error(state), "response", None)
    asked = getattr(reply, "headers", {}).get("Retry-After")
    return Retry().parse_retry_after(asked) if asked else BACKOFF(state)
