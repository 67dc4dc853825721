"""Two programs on the same cores, in short turns, so that a machine whose speed drifts treats both alike.

A side is a function in `sides/`, run in a process of its own. It prints `tick N` after each N images.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_LEAST_TURN_SECONDS = 1.0
# A child's peak of memory starts at its parent's, so a small process stands in between.
_MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print('', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr); sys.exit(status)"
)
_FOLDERS = Path(__file__).absolute().parents[:2]  # the sides, and this checkout


@dataclass(frozen=True)
class Side:
    function: str  # MODULE.NAME
    arguments: dict[str, Any]
    one_core: bool = False
    environment: dict[str, str] = field(default_factory=dict)
    python: str = sys.executable


class Running:
    def __init__(self, side: Side, folder: str) -> None:
        module, name = side.function.split(".")
        code = f"import json, sys; from sides.{module} import {name}; {name}(**json.loads(sys.argv[1]))"
        core = {max(os.sched_getaffinity(0))}
        self._side, self._errors = side, Path(folder) / "stderr"
        self.began = time.perf_counter()
        with self._errors.open("w") as errors:
            self._process = psutil.Popen(
                [side.python, "-u", "-c", code, json.dumps(side.arguments, default=str)],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, _FOLDERS)), **side.environment},
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                preexec_fn=(lambda: os.sched_setaffinity(0, core)) if side.one_core else None,
            )

    def read(self, word: str = "tick") -> float:
        """The number in the next line that starts with `word`."""
        for line in self._process.stdout:
            if line.startswith(f"{word} "):
                return float(line.split()[1])
        raise RuntimeError(f"{self._side.function} ended early:\n{self._errors.read_text()[-3000:]}")

    def rate(self) -> float:
        """Images a second, over whole ticks."""
        began, images = time.perf_counter(), 0.0
        while (seconds := time.perf_counter() - began) < _LEAST_TURN_SECONDS:
            images += self.read()
        return images / seconds

    def turn(self) -> float:
        self.signal_all("resume")
        rate = self.rate()
        self.signal_all("suspend")
        return rate

    def peak_megabytes(self) -> float:
        """The main process's peak, and what its workers hold beyond it."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        return (peak + sum(child.memory_full_info().uss for child in self._process.children(recursive=True))) / 1e6

    def signal_all(self, method: str) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (self._process, *self._process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    getattr(process, method)()


@contextmanager
def running(side: Side) -> Iterator[Running]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        program = Running(side, folder)
        try:
            yield program
        finally:
            program.signal_all("kill")


@dataclass(frozen=True)
class Measured:
    rates: list[float]  # a turn each
    megabytes: float


def in_turns(sides: list[Side], rounds: int) -> list[Measured]:
    """Each side starts alone, and its first tick and turn are not counted."""
    with ExitStack() as stack:
        programs = []
        for side in sides:
            programs.append(stack.enter_context(running(side)))
            programs[-1].read()
            programs[-1].turn()
        by_round = [[program.turn() for program in programs] for _ in range(rounds)]
        by_side = zip(*by_round, strict=True)
        return [Measured(list(rates), each.peak_megabytes()) for rates, each in zip(by_side, programs, strict=True)]


def rates_alone(side: Side, rounds: int) -> list[float]:
    """For cards, whose queued work cannot be suspended. The first turns may still compile, and are not counted."""
    with running(side) as program:
        program.read()
        return [program.rate() for _ in range(2 + rounds)][2:]


def raced(side: Side, word: str) -> tuple[float, float]:
    """The seconds from the launch of its process until it prints `word`, and the number after that word."""
    with running(side) as program:
        number = program.read(word)
        return time.perf_counter() - program.began, number


def seconds_until(side: Side) -> float:
    """Until its first tick."""
    return raced(side, "tick")[0]


class Finished(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process
    printed: str


def to_the_end(*arguments: object, cache: Path | None = None) -> Finished:
    """Python with those arguments, from its launch to its exit. `cache` is this package's folder for that."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, _FOLDERS))}
    environment |= {"IMGCLSMOB_TP_CACHE": str(cache)} if cache else {}
    began, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", _MEASURE, *line], env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(f"{' '.join(line)} failed:\n{done.stdout[-1500:]}{done.stderr[-1500:]}")
    return Finished(seconds, int(done.stderr.split()[-1]) / 1e3, done.stdout)
