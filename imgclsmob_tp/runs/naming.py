"""Which folder a run's settings lead to, and which settings a folder leads to."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import DEFAULTS, SETTINGS, Config
from imgclsmob_tp.config.files import refuse_recorded_commands
from imgclsmob_tp.data.layouts.detect import absolute_spec
from imgclsmob_tp.data.source import digest
from imgclsmob_tp.runs.folder import RunFolder
from imgclsmob_tp.runs.model_choice import canonical_name, choose_origin
from imgclsmob_tp.runtime.errors import UserError

_RUNS = Path("runs")
_MOST_LANES = 4096
_DATA_SPECS = ("data_dir", "train_data", "val_data")
_COLUMNS = ("image_column", "label_column")
_FILES = ("resume", "classes", "image_root")
OUTPUT_FOLDERS = ("epochs_dir", "final_dir", "tensorboard_dir")
# These belong to one start, not to the run. Code, above all, is never run because a run folder names it.
_NOT_RECORDED = ("save_dir", "allow_changes", "model_code", "hosts", "rank", "fake_data", "profile")


def default_folder(config: Config, hosts: int) -> tuple[Path, bool]:
    """The folder named for the settings that shape the result, and whether a run is there.

    Those include the lanes. But a stopped run whose lanes this hardware can share out goes on in its own folder.
    """
    for_lanes, devices = _folder_namer(config), hosts * config.towers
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


def _folder_namer(config: Config) -> Callable[[int], Path]:
    # Defaults stay out of the hash, so that a new setting in a later release moves no run.
    given = _with_absolute_paths(config.given())
    shaping = {name: value for name, value in given.items() if SETTINGS[name].shapes_result}
    shaping |= {name: given[name] for name in (*_DATA_SPECS, *_FILES, *_COLUMNS) if name in given}
    shaping["model"] = canonical_name(config.model) if config.model else choose_origin(config).info.name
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


def settings_to_record(config: Config) -> dict[str, Any]:
    """What config.yaml holds."""
    names = [name for name, setting in SETTINGS.items() if "train" in setting.commands and name not in _NOT_RECORDED]
    settings = {name: getattr(config, name) for name in names}
    if config.train_data and config.data_dir == DEFAULTS["data_dir"]:
        del settings["data_dir"]
    return _with_absolute_paths(settings)


def training_config(given: dict[str, Any]) -> Config:
    """The settings of a training. With `resume` a run folder, they are that run's, under the given ones."""
    config = Config(**given)
    if not config.resume or not Path(config.resume).expanduser().is_dir():
        return config
    folder = RunFolder(config.resume)
    recorded = folder.settings()
    if recorded is None:
        raise UserError(f"{folder.path} is not a run folder: it has no config.yaml. Give a run or a model file.")
    if config.save_dir and RunFolder(config.save_dir).path.resolve() != folder.path.resolve():
        raise UserError(
            f"--resume {folder.path} continues that run in its own folder, so leave out --save-dir. "
            f"To start a new run from its weights, use --resume {folder.last}."
        )
    recorded = {name: value for name, value in recorded.items() if name not in (*_NOT_RECORDED, "accum_steps")}
    refuse_recorded_commands(recorded, given, folder.config)
    return Config(**{**recorded, **given, "resume": recorded.get("resume"), "save_dir": str(folder.path)})


def _with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    paths = (*_FILES, *OUTPUT_FOLDERS)
    specs = {name: absolute_spec(settings[name]) for name in _DATA_SPECS if settings.get(name)}
    files = {name: str(Path(settings[name]).expanduser().absolute()) for name in paths if settings.get(name)}
    return settings | specs | files
