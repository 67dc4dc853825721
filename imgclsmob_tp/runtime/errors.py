"""The ways in which a command ends early, each with its own exit status, and the wording that messages share."""

import difflib
import signal
from collections.abc import Iterable

# One class for both packages, so that a program which catches either name catches all.
from model_zoo.errors import ArgumentError, NewerFormatError, UserError, how_to_install, size_in_words

__all__ = [
    "ArgumentError",
    "Diverged",
    "Interrupted",
    "NewerFormatError",
    "RunError",
    "UserError",
    "check_version",
    "did_you_mean",
    "first_few",
    "how_to_install",
    "size_in_words",
]


class RunError(RuntimeError):
    """The work failed for a known reason, which the message gives. Exit status 1."""


class Diverged(RunError):
    """The loss or the weights are not finite, and would not be under the same settings again."""

    def __init__(self, symptom: str, remedy: str = "") -> None:
        super().__init__(f"{symptom} {remedy}".strip())
        self.symptom = symptom


class Interrupted(BaseException):
    """A signal stopped the work. Like KeyboardInterrupt, `except Exception` lets it pass."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.signal_number = signal_number

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [str(self)]


def check_version(file: object, found: object, newest: int) -> None:
    """Refuse a format that a later release wrote."""
    if str(found) not in map(str, range(1, newest + 1)):
        raise NewerFormatError.of(file, found, newest)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known names, with a space before it. It is empty if none is near."""
    spellings = {name.lower(): name for name in known}
    nearest = [spellings[name] for name in difflib.get_close_matches(word.lower(), spellings, n=3)]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """The first items, and how many more there are."""
    everything = list(items)
    shown = ", ".join(map(str, everything[:limit]))
    return f"{shown} and {len(everything) - limit:,} more" if len(everything) > limit else shown
