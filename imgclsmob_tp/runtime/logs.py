"""The log: plain lines on the console, and the same with times in a file."""

import importlib.metadata
import logging
import platform
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.notebook import NotebookBar, in_notebook
from imgclsmob_tp.runtime.outputs import declare_output

log = logging.getLogger("imgclsmob_tp")
log.setLevel(logging.DEBUG)
log.propagate = False

PROGRESS = 15  # lines that stand in for a progress bar where there is no terminal


# A terminal obeys these, and the last two ranges reverse the text around them. Lines may break.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(message: str) -> str:
    """A message that may hold names from a data set, made safe for a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], message)


def printable(text: str) -> str:
    """For a terminal, which would obey the control characters in a name."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _is_open(stream: TextIO | None) -> bool:
    """A stream that was closed before Python started is None."""
    return stream is not None and not stream.closed


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < PROGRESS or (record.levelno == PROGRESS and (on_terminal() or in_notebook())):
            return
        is_problem = record.levelno >= logging.WARNING
        stream = sys.stderr if is_problem else sys.stdout
        if not _is_open(stream):
            return
        text = escape_controls(self.format(record))
        if is_problem:
            text = f"{record.levelname}: {text}"
            text = f"\033[1;33m{text}\033[0m" if stream.isatty() else text
        encoding = stream.encoding or "utf-8"
        with suppress(OSError):  # a closed pipe or terminal must not end a run
            tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
            stream.flush()


class _File(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the next save; a traceback for each line would bury that."""


_CONSOLE = _Console()
log.addHandler(_CONSOLE)


@contextmanager
def _showing_only(is_shown: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    _CONSOLE.addFilter(is_shown)
    try:
        yield
    finally:
        _CONSOLE.removeFilter(is_shown)


def in_the_background() -> AbstractContextManager[None]:
    """For the steps of a longer command. The console gets only their progress and their warnings."""
    return _showing_only(lambda record: record.levelno == PROGRESS or record.levelno >= logging.WARNING)


def each_warning_once() -> AbstractContextManager[None]:
    """For a command whose steps read the same data again."""
    said = set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    return _showing_only(is_new)


def on_terminal() -> bool:
    return all(_is_open(stream) and stream.isatty() for stream in (sys.stdout, sys.stderr))


def progress_bar(total: int | None, description: str, unit: str, initial: int = 0) -> tqdm:
    """A bar that shows on a terminal or in a notebook only, and leaves no trace. Without a total, it only counts."""
    if in_notebook():
        return NotebookBar(total=total, desc=description, unit=unit, initial=initial, leave=False)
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
        declare_output("--logging-file-name", path)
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


def formatted(value: float, style: str) -> str:
    """As `format`, but a price reads 201,400 and not 2.014e+05."""
    text = format(value, style)
    return format(float(text), "+,.0f" if text[0] == "+" else ",.0f") if "e+0" in text else text


def counted(count: float, noun: str) -> str:
    """Such as "1 image" and "1,200 images"."""
    return f"{count:,.15g} {noun}{'s' * (count != 1)}"
