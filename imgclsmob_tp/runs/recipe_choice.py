"""Which file of a recipe a training uses: a run goes on under the one that it began with."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import DEFAULTS, Config
from imgclsmob_tp.runs.default_folder import default_folder
from imgclsmob_tp.runs.hosts import find_hosts
from imgclsmob_tp.runs.models.names import with_named_weights
from imgclsmob_tp.runs.models.whole_images import in_place_of_auto
from imgclsmob_tp.runs.recorded_settings import fine_tunings_of_probe, with_recorded_settings
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


def training_request(config: Config) -> Config:
    """`config` under the right version of its recipe, and over the settings of a run or probe that it resumes."""
    config = with_named_weights(begun_or_first(config.recipe_versions))
    if config.resume and RunFolder(config.resume).probe.exists():
        return begun_or_first(fine_tunings_of_probe(config))
    return with_recorded_settings(config)


def begun_or_first(configs: Sequence[Config]) -> Config:
    """`configs` are one command under each file of its recipe."""
    if len(configs) == 1:
        return configs[0]

    def votes(config: Config) -> int:
        """Flags may have changed some of the settings since, under --allow-changes, so the majority decides."""
        if not (recorded := _begun_settings(config)):
            return -1
        # A run records what `auto` came to, and the crop that followed from it.
        mode = recorded.get("resize_mode")
        config = in_place_of_auto(config, mode)
        config = replace(config, min_crop_area=config.least_crop_area, resize_mode=config.resize_mode or mode)
        return sum(getattr(config, name) == recorded.get(name, default) for name, default in DEFAULTS.items())

    chosen = max(configs, key=votes)
    if chosen is not configs[0]:
        log.info("This run keeps the version of its recipe that it began with.")
    return chosen


def _begun_settings(config: Config) -> dict[str, Any]:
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
