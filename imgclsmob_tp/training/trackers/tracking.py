"""Keeping a tracker up to date from a thread of its own, so that training never waits for it.

Only epochs that are in a checkpoint are sent. Those are never trained again, so no step comes twice.
"""

from __future__ import annotations

import importlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imgclsmob_tp.config.files import read_settings
from imgclsmob_tp.evaluation.run_summary import FAILED, FINISHED, STOPPED, RunSummary
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.training.startup import Run
from imgclsmob_tp.training.trackers.base import TrackedRun, Tracker, numbers_in

_POLL_SECONDS, _RETRY_SECONDS = 1, 60
# The longest waits at the end: for a tracker that answers to take the model, and in any other case.
_UPLOAD_SECONDS, _LAST_SECONDS = 600, 20
_REMEDY = "Nothing is lost: the same command sends what is missing, even once the run has finished."
# A command, and a URL's user and query, often hold a token.
_SECRETS = re.compile(r"(?<=pipe:).+|(?<=://)[^/\s]+(?=@)|(?<=\?)\S*=\S*")


def check_tracker(name: str | None) -> None:
    if name:
        require(name, name, f"--tracker {name}")


@contextmanager
def tracking(run: Run) -> Iterator[None]:
    """The first host logs what the run folder gains meanwhile, and how the run ends."""
    settings = run.plan.settings
    if not settings.tracker or run.plan.lanes.rank or settings.fake_data:
        yield
        return
    sender = _Sender(settings.tracker, _tracked(run))
    sender.start()
    status = STOPPED
    try:
        yield
        status = FINISHED if run.finished else STOPPED
    except Exception:
        status = FAILED
        raise
    finally:
        sender.finish(status)


def _key(run: Run) -> str:
    """The run's own id, unless a start with the same settings was killed before a checkpoint could keep its id."""
    identity = digest(json.dumps(run.plan.run.identity, sort_keys=True))
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = json.loads(run.folder.tracker.read_text())
        if (run.checkpoint or earlier["identity"] == identity) and earlier["key"].isalnum():
            return str(earlier["key"])
    write_text(run.folder.tracker, json.dumps({"key": run.position.run_id, "identity": identity}) + "\n")
    return run.position.run_id


def _tracked(run: Run) -> TrackedRun:
    recorded = {name: value for name, value in read_settings(run.folder.config).items() if value is not None}
    public = {name: _SECRETS.sub("...", value) if isinstance(value, str) else value for name, value in recorded.items()}
    return TrackedRun(_key(run), run.folder, public, has_secrets=public != recorded)


class _Sender(threading.Thread):
    def __init__(self, kind: str, run: TrackedRun) -> None:
        super().__init__(daemon=True)
        self._kind, self._run = kind, run
        self._tracker: Tracker | None = None
        self._status: str | None = None
        self._ending = threading.Event()
        self._has_warned = self._is_delivered = self._is_abandoned = False

    def run(self) -> None:
        sent = None
        while not self._ending.is_set():
            if (written := self._metrics_size()) != sent and self._try_to_send(None):
                sent = written
            self._ending.wait(_POLL_SECONDS if self._tracker else _RETRY_SECONDS)
        if not self._is_abandoned:  # else a later start may be sending the same
            self._is_delivered = self._try_to_send(self._status)

    def finish(self, status: str) -> None:
        self._status = status
        self._ending.set()
        self.join(_LAST_SECONDS)
        if self.is_alive() and self._tracker and status == FINISHED:
            log.info(
                "Waiting up to %d minutes for %s. The run is saved, so Ctrl-C is safe.",
                _UPLOAD_SECONDS // 60,
                self._kind,
            )
            self.join(_UPLOAD_SECONDS)
        self._is_abandoned = self._has_warned = True
        if not self._is_delivered:
            log.warning("--tracker %s does not have all of this run. %s", self._kind, _REMEDY)

    def _metrics_size(self) -> int:
        with suppress(OSError):
            return self._run.folder.metrics.stat().st_size
        return 0

    def _try_to_send(self, status: str | None) -> bool:
        try:
            self._tracker = self._tracker or self._connect()
            self._tracker.send(self._run.folder.read_metrics())
            if status:
                self._tracker.end(status, self._final_figures() if status == FINISHED else {})
        except Exception as error:  # whatever goes wrong there must not end the run
            self._tracker = None
            if not self._has_warned:
                self._has_warned, reason = True, " ".join(str(error).split())[:400].rstrip(".")
                log.warning("--tracker %s failed: %s. Training goes on, and tries it again.", self._kind, reason)
            return False
        return True

    def _connect(self) -> Tracker:
        module = importlib.import_module(f"{__package__}.{self._kind}_tracker")
        return getattr(module, f"{self._kind.title()}Tracker")(self._run)

    def _final_figures(self) -> dict[str, float]:
        summary = RunSummary.read(self._run.folder.path)
        best = {
            name: value for name, value in (summary.best or {}).items() if name not in ("images_per_s", "data_wait")
        }
        return numbers_in(best, "best_") | numbers_in(summary.test or {}, "test_")
