"""The log: plain lines on the console, and the same with times in a file."""

import importlib.metadata
import logging
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from tqdm import tqdm

from imgclsmob_tp.runtime.errors import UserError

log = logging.getLogger("imgclsmob_tp")
log.setLevel(logging.DEBUG)
log.propagate = False

PROGRESS = 15  # lines that stand in for a progress bar where there is no terminal


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < PROGRESS or (record.levelno == PROGRESS and on_terminal()):
            return
        is_problem = record.levelno >= logging.WARNING
        stream = sys.stderr if is_problem else sys.stdout
        text = f"{record.levelname}: {self.format(record)}" if is_problem else self.format(record)
        if is_problem and stream.isatty():
            text = f"\033[1;33m{text}\033[0m"
        encoding = stream.encoding or "utf-8"
        with suppress(OSError):  # a closed pipe or terminal must not end a run
            tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
            stream.flush()


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the next save; a traceback for each line would bury that."""


log.addHandler(_Console())


def on_terminal() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()


def progress_bar(total: int, description: str, unit: str, initial: int = 0) -> tqdm:
    """A bar that shows on a terminal only, and leaves no trace."""
    return tqdm(
        total=total,
        desc=description,
        unit=unit,
        initial=initial,
        leave=False,
        dynamic_ncols=True,
        disable=not on_terminal(),
    )


@contextmanager
def log_file() -> Iterator[Callable[[Path], None]]:
    """Gives a function that starts appending to a file, from the first line of this context to its last error."""
    held = MemoryHandler(capacity=1)

    def start(path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = _File(path, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}. Choose another --save-dir.") from None
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        held.setTarget(file)

    log.addHandler(held)
    try:
        yield start
    except BaseException as error:
        log.debug("%s: %s", type(error).__name__, error)
        raise
    finally:
        log.removeHandler(held)
        held.flush()
        if held.target:
            with suppress(OSError):
                held.target.close()


def versions(modules: str, pip_packages: str) -> str:
    """The versions of Python and of the named packages, none of which is imported."""
    found = [f"Python {platform.python_version()}"]
    found += [f"{name} {_version(name)}" for name in _names(pip_packages)]
    if names := _names(modules):
        providers = importlib.metadata.packages_distributions()
        found += [f"{name} {_version(providers.get(name, [name])[0])}" for name in names]
    return ", ".join(found)


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
