"""A sweep's folder: the record of what it runs, and the locks by which its workers share the trials."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from imgclsmob_tp.config import DEFAULTS
from imgclsmob_tp.formats.checkpoint import differences
from imgclsmob_tp.formats.record import RecordedRequest
from imgclsmob_tp.formats.run_folder import SWEEP_RECORD, WINNER_RECORD, RunFolder
from imgclsmob_tp.formats.upgrade import sweep_record
from imgclsmob_tp.runtime.errors import NewerFormatError, UserError, check_version
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import declare_output, remove, write_text
from imgclsmob_tp.tools.sweeps.space import Values, folder_name

_FORMAT_VERSION = 2
_CLAIMS, _WHOLE = ".claims", "sweep"


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / SWEEP_RECORD
        self.journal = self.path / "optuna.log"
        self.winner = self.path / "winner.yaml"
        self.outdated = self.path / "outdated"  # for runs on data that has changed since
        self._can_lock = True

    def run(self, values: Values) -> RunFolder:
        return RunFolder(self.path / folder_name(values))

    def has_begun(self) -> bool:
        """Whether any trial has got as far as training."""
        return any(self.path.glob("*/config.yaml"))

    def begun_request(self) -> RecordedRequest | None:
        return self._read_record()[3] if self.record.exists() and self.has_begun() else None

    def open(self, shared: Values, request: RecordedRequest, search: dict[str, Any] | None, allow_changes: bool) -> int:
        """Start or continue the sweep with those settings. Gives the seed for whatever the settings leave to chance."""
        declare_output("--save-dir", self.path, is_folder=True)
        for path in (self.record, self.journal, self.winner, self.path / WINNER_RECORD):
            declare_output("--save-dir", path, is_ours=lambda _: self.record.exists())
        if RunFolder(self.path).config.exists():
            raise UserError(f"{self.path} holds a run. Give the sweep a --save-dir of its own.")
        with self.alone():
            seed, search = secrets.randbits(31), json.loads(json.dumps(search))
            if self.record.exists():
                seed, earlier, earlier_search, _ = self._read_record()
                if not self.has_begun():
                    if search != earlier_search:
                        remove(self.journal)
                elif search != earlier_search:
                    raise UserError(f"{self.path} holds a sweep over another space. Use another --save-dir.")
                elif not allow_changes and (changes := differences(earlier, _with_defaults(shared, earlier))):
                    raise UserError(
                        f"{self.path} holds a sweep with other settings: {'; '.join(changes)}. "
                        "Use another --save-dir for a new sweep, or --allow-changes to continue its runs so."
                    )
            record = {"format_version": _FORMAT_VERSION, "seed": seed, "settings": shared, "search": search}
            record["request"] = asdict(request)
            write_text(self.record, json.dumps(record, indent=2) + "\n")
        return seed

    def _read_record(self) -> tuple[int, Values, object, RecordedRequest]:
        try:
            record = json.loads(self.record.read_bytes())
            check_version(self.record, record["format_version"], _FORMAT_VERSION)
            record = sweep_record(record)
            return int(record["seed"]), dict(record["settings"]), record["search"], RecordedRequest(**record["request"])
        except NewerFormatError:
            raise
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{self.record} is not the record of a sweep. Restore it, or use another --save-dir."
            ) from None

    def alone(self) -> AbstractContextManager[bool]:
        """For a moment's work that no other worker may cross, such as taking a trial."""
        return self.claimed(_WHOLE, wait=True)

    def busy_trials(self) -> int:
        """How many other workers hold. One that is only starting has no run yet to show it."""
        busy = 0
        with self.alone():
            for path in (self.path / _CLAIMS).glob("trial-*"):
                with self.claimed(path.name) as is_free:
                    busy += not is_free
        return busy

    @contextmanager
    def claimed(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Gives whether this worker holds that name now. The kernel lets go even after kill -9."""
        path = self.path / _CLAIMS / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            is_ours = True
            try:
                held.enter_context(FileLock(path, blocking=wait, fallback_to_soft=False, preserve_lock_file=True))
            except Timeout:
                is_ours = False
            except (OSError, NotImplementedError) as error:
                if self._can_lock:
                    log.warning("%s cannot be locked (%s). Never start two workers in it.", self.path, error)
                self._can_lock = False
            yield is_ours


def _with_defaults(shared: Values, earlier: Values) -> Values:
    return {name: DEFAULTS.get(name) for name in earlier} | shared
