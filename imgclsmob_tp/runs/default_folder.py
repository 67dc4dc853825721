"""The default folder of a run, which its settings lead to."""

import json
from collections.abc import Callable
from pathlib import Path

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.data.images.own_augmentation import OwnAugmentation
from imgclsmob_tp.data.source import digest
from imgclsmob_tp.runs.models.names import canonical_name
from imgclsmob_tp.runs.models.weights import choose_weights
from imgclsmob_tp.runs.recorded_settings import DATA_SPECS, INPUT_FILES, with_absolute_paths
from imgclsmob_tp.runs.storage.run_folder import RunFolder

_RUNS = Path("runs")
_MOST_LANES = 4096
_COLUMNS = ("image_column", "label_column")
_TEACHING = ("teacher", "ensemble", "unlabelled")


def default_folder(config: Config, hosts: int, own_model: str | None = None) -> tuple[Path, bool]:
    """The folder named for the settings that shape the result, and whether a run is there.

    Those include the lanes. But a stopped run whose lanes this hardware can share out goes on in its own folder.
    """
    for_lanes, devices = _folder_namer(config, own_model), hosts * config.towers
    if config.global_batch and config.batch_size:
        own = for_lanes(config.global_batch // config.batch_size)
        return own, RunFolder(own).has_checkpoints()
    own = for_lanes(devices * (config.accum_steps or 1))
    if RunFolder(own).has_checkpoints():
        return own, True
    if config.accum_steps is None and _RUNS.is_dir():
        existing = set(_RUNS.iterdir())
        for path in map(for_lanes, range(2 * devices, _MOST_LANES + 1, devices)):
            if path in existing and _awaits(RunFolder(path), config):
                return path, True
    return own, False


def _folder_namer(config: Config, own_model: str | None) -> Callable[[int], Path]:
    # Defaults stay out of the hash, so that a new setting in a later release moves no run.
    given = with_absolute_paths(config.changed())
    shaping = {name: value for name, value in given.items() if SETTINGS[name].shapes_result}
    shaping |= {name: given[name] for name in (*DATA_SPECS, *INPUT_FILES, *_COLUMNS, *_TEACHING) if name in given}
    shaping["model"] = own_model or (canonical_name(config.model) if config.model else choose_weights(config).info.name)
    if config.augment:  # an edit is another run, and a move is not
        shaping["augment"] = OwnAugmentation.read(config.augment).identity
    attempt = f"-attempt{shaping.pop('attempt')}" if "attempt" in shaping else ""
    text = json.dumps(shaping, sort_keys=True)
    return lambda lanes: _RUNS / f"{shaping['model']}-{digest(text, str(lanes))[:8]}{attempt}"


def _awaits(folder: RunFolder, config: Config) -> bool:
    """Whether the run is stopped short of its end, or was last started on this hardware."""
    recorded = folder.settings()
    if recorded is None or not folder.has_checkpoints():
        return False
    if recorded["num_gpus"] == config.num_gpus:
        return True
    return folder.last_epoch() < recorded["num_epochs"] and not folder.is_in_use()
