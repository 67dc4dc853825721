"""Short trainings, in processes of their own: a faulty card can crash or hang one, and the report still comes."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.runtime import cuda, gpu_faults

TrialSettings = dict[str, Any]  # of Config. With `fake_data` a trial is timed, and otherwise it gives its numbers
Outcome = dict[str, Any]  # those figures, or `error`

MOST_SECONDS = 300  # for one trial
_PTX_CACHE_BYTES = 2**32  # the most that the driver allows


@dataclass(frozen=True)
class Series:
    """Trials that share a process."""

    cards: Sequence[str]  # for CUDA_VISIBLE_DEVICES
    trials: Sequence[TrialSettings]


class Trials:
    def __init__(self, compiles_ptx: bool = False) -> None:
        """`compiles_ptx` says that the driver must first compile TensorFlow's kernels for a card."""
        self._seconds_on_cards = MOST_SECONDS + compiles_ptx * cuda.COMPILATION_SECONDS
        self.messages: list[str] = []  # TensorFlow's warnings and errors on the cards
        self._running: list[subprocess.Popen[str]] = []

    def run(self, all_series: Sequence[Series], at_once: int = 1) -> list[list[Outcome]]:
        pool = ThreadPoolExecutor(at_once)
        try:
            return list(pool.map(self._run_series, all_series))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in self._running:
                process.kill()

    def _run_series(self, series: Series) -> list[Outcome]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-P", "-m", "imgclsmob_tp.tools.doctor.trial_process", json.dumps(series.trials)]
            environment = {"CUDA_VISIBLE_DEVICES": ",".join(series.cards), "TF_CPP_MIN_LOG_LEVEL": "1"}
            environment["PYTHONPATH"] = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={"CUDA_CACHE_MAXSIZE": str(_PTX_CACHE_BYTES), **os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
            )
            self._running.append(process)
            files = [Path(folder) / f"{number}.json" for number in range(len(series.trials))]
            printed, ending = _wait(process, files, self._seconds_on_cards if series.cards else MOST_SECONDS)
            if series.cards:
                self.messages += [line for line in gpu_faults.problems_in(printed) if line not in self.messages]
            return [json.loads(file.read_text()) if file.exists() else {"error": ending} for file in files]


def _wait(process: subprocess.Popen[str], files: Sequence[Path], seconds: float) -> tuple[str, str]:
    """What the process printed, and how it ended. It has `seconds` for each of the files that it is to write."""
    written, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=min(1, seconds / 10))[1]
            return printed, _ending(process.returncode, printed)
        if (count := sum(file.exists() for file in files)) > written:
            written, deadline = count, time.monotonic() + seconds
    process.kill()
    return process.communicate()[1], f"It had not ended after {seconds} s."


def _ending(status: int, printed: str) -> str:
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    last_words = (gpu_faults.problems_in(printed) if status < 0 else printed.splitlines())[-1:]
    return " ".join([f"Its process {cause}.", *last_words])
