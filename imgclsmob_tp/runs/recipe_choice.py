"""Which file of a recipe a training uses: a run goes on under the one that it began with."""

from collections.abc import Sequence
from pathlib import Path

from imgclsmob_tp.config import DEFAULTS, SETTINGS, Config
from imgclsmob_tp.runs.default_folder import default_folder
from imgclsmob_tp.runs.hosts import find_hosts
from imgclsmob_tp.runs.models.names import with_named_weights
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


def begun_or_first(configs: Sequence[Config]) -> Config:
    """`configs` are one command under each file of its recipe."""
    first = configs[0]
    for other in configs[1:]:
        recorded = _begun_settings(other)
        differing = [name for name in SETTINGS if getattr(first, name) != getattr(other, name)]
        # Flags may have changed some of these since, under --allow-changes, so the majority decides.
        first_votes, other_votes = (
            sum(recorded.get(name, DEFAULTS[name]) == getattr(each, name) for name in differing)
            for each in (first, other)
        )
        if recorded and other_votes > first_votes:
            log.info("This run keeps the version of its recipe that it began with.")
            return other
    return first


def _begun_settings(config: Config) -> dict[str, object]:
    """Those of the run that `config` would continue, or none."""
    try:
        folder = _folder(with_named_weights(config))
        return (folder.settings() or {}) if folder.has_checkpoints() else {}
    except UserError:  # the training itself reports it
        return {}


def _folder(config: Config) -> RunFolder:
    if config.resume and Path(config.resume).expanduser().is_dir():
        return RunFolder(config.resume)
    if config.save_dir:
        return RunFolder(config.save_dir)
    hosts = find_hosts(config)
    return RunFolder(default_folder(config, len(hosts.addresses) if hosts else 1)[0])
