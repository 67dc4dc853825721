"""auto.json: the trials so far and the time that they took, from which a search continues."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import NewerFormatError, UserError, check_version
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.tools.auto.candidates import Candidate
from imgclsmob_tp.tools.auto.scores import Score

_FORMAT_VERSION = 1
_HEADER_BYTES = 2**22


@dataclass
class Trial:
    candidate: Candidate
    images: int  # that it has learnt from
    seconds: float
    megabytes: float  # of its model file
    milliseconds: float  # for one image alone, on the CPU
    fit: dict[str, Any] = field(default_factory=dict)  # a probe's `penalty` and `head_stages`
    # A probe's seconds for each image in embedding and in scoring, and in all for its start and for its head.
    times: dict[str, float] = field(default_factory=dict)
    cross_validated: Score | None = None  # within the training part
    on_finals: Score | None = None  # on the images that judge a fine-tuning
    export: dict[str, Any] | None = None  # under a bound: its `quantize`, `megabytes` and `milliseconds`
    misses_bounds: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Trial:
        scores = {name: stored[name] and Score(**stored[name]) for name in ("cross_validated", "on_finals")}
        return cls(**{**stored, **scores, "candidate": Candidate.from_json(stored["candidate"])})


class Journal:
    """`elapsed` gives the seconds of this start, and `seconds` counts all starts of the search together."""

    def __init__(self, folder: RunFolder, identity: str, elapsed: Callable[[], float]) -> None:
        self.folder, self._identity, self._elapsed = folder, identity, elapsed
        self.seed = secrets.randbits(31)
        self.trials: list[Trial] = []
        self.best: Trial | None = None  # its model is in the folder
        self.stopped: Candidate | None = None  # a fine-tuning that has a checkpoint to continue from
        self.result: dict[str, Any] | None = None  # the best model's figures, once it is scored
        self._earlier_seconds = 0.0
        if folder.auto.exists():
            self._read()
        elif folder.holds_a_run():
            raise UserError(f"{folder.path} holds another run. Give auto a --save-dir of its own.")

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + self._elapsed()

    @property
    def probes(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.candidate.tuning]

    @property
    def tunings(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.candidate.tuning]

    def add(self, trial: Trial) -> None:
        self.trials = [*(each for each in self.trials if each.candidate != trial.candidate), trial]

    def find(self, candidate: Candidate) -> Trial | None:
        return next((trial for trial in self.trials if trial.candidate == candidate), None)

    def save(self) -> None:
        record = {
            "format_version": _FORMAT_VERSION,
            "identity": self._identity,
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "best": self.best and asdict(self.best.candidate),
            "model": self._model_digest(),
            "stopped": self.stopped and asdict(self.stopped),
            "result": self.result,
            "trials": list(map(asdict, self.trials)),
        }
        write_text(self.folder.auto, json.dumps(record) + "\n")

    def _model_digest(self) -> str | None:
        """Of the file's start, which tells one model from another."""
        if not self.folder.best.is_file():
            return None
        with self.folder.best.open("rb") as file:
            return hashlib.sha256(file.read(_HEADER_BYTES)).hexdigest()

    def _read(self) -> None:
        path = self.folder.auto
        try:
            record = json.loads(path.read_bytes())
            check_version(path, record["format_version"], _FORMAT_VERSION)
            is_ours = record["identity"] == self._identity
            # A kill may fall between the writing of a model and of this record. The features are still in the cache.
            if is_ours and record["model"] == self._model_digest():
                self.seed, self._earlier_seconds = int(record["seed"]), float(record["seconds"])
                self.trials, self.result = list(map(Trial.from_json, record["trials"])), record["result"]
                self.best = record["best"] and self.find(Candidate.from_json(record["best"]))
                self.stopped = record["stopped"] and Candidate.from_json(record["stopped"])
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Restore it, or use another --save-dir.") from None
        if not is_ours and record["best"]:
            raise UserError(
                f"{self.folder.path} holds a model that auto made from other data, settings or bounds. "
                "Use another --save-dir. Only --minutes, --output and the hardware may change in one folder."
            )
