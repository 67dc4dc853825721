"""What is asked of a run: its flags, over its record, over a recipe. And recording that in its folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import DEFAULTS, SETTINGS
from imgclsmob_tp.config.files import refuse_recorded_commands
from imgclsmob_tp.config.merging import S, merged, over_file, over_record, without_outdated_crops
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR, SPEC_SEPARATOR, data_specs, flag, repeated
from imgclsmob_tp.data.layouts.specs import absolute_spec
from imgclsmob_tp.formats.run_folder import RunFolder, is_sweep
from imgclsmob_tp.models.names import absolute_model, with_named_weights
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

DATA_SPECS = ("data_dir", "train_data", "val_data")
INPUT_FILES = ("resume", "classes", "image_root")
OUTPUT_FOLDERS = ("epochs_dir", "final_dir", "tensorboard_dir")

# These belong to one start, not to the run. Code, above all, is never run because a run folder names it.
_NOT_RECORDED = ("save_dir", "allow_changes", "model_code", "hosts", "rank", "fake_data", "profile")
# These follow other settings, so a resumed run works them out again.
_FOLLOWERS = ("lr", "warmup_epochs")


def training_request(asked: S) -> S:
    """With the settings of the run or the probe that --resume names, if it names a folder."""
    names = with_named_weights(asked.weights)
    if names != asked.weights:
        asked = replace(asked, model=names.model, resume=names.resume, use_pretrained=names.use_pretrained)
    if not asked.resume or not (folder := RunFolder(asked.resume)).path.is_dir():
        return asked
    if is_sweep(folder.path):  # it is no run to continue, so a new run starts from its winner
        return replace(asked, resume=str(folder.best_model()))
    if (recorded := folder.settings()) is None:
        raise UserError(f"{folder.path} is not a run folder: it has no config.yaml. Give a run or a model file.")
    is_complete = folder.probe.exists() or folder.auto.exists()
    return (_fine_tuning_of_probe if is_complete else _continuation_of_run)(asked, folder, recorded)


def keeping(request: S, kept: dict[str, Any], owner: str) -> S:
    """A run or a sweep goes on with the values that it began with, where neither then nor now a flag gives one."""
    if not kept:
        return request
    shown = ", ".join(f"no {flag(name)}" if value is None else f"{flag(name)} {value}" for name, value in kept.items())
    log.info("This %s keeps what it began with: %s. --attempt or another --save-dir starts afresh.", owner, shown)
    return over_record(request, kept)


def record_settings(request: Settings, settings: Settings, folder: RunFolder) -> None:
    """Write a run's resolved `settings`, and which of them were worked out rather than asked for."""
    names = [name for name, setting in SETTINGS.items() if "train" in setting.commands and name not in _NOT_RECORDED]
    resolved = {name: getattr(settings, name) for name in names}
    if settings.train_data and settings.data_dir == DEFAULTS["data_dir"]:
        del resolved["data_dir"]
    earlier = {name: value for name, value in folder.derived_settings().items() if name not in _FOLLOWERS}
    derived = {
        name: value
        for name, value in resolved.items()
        if value is not None and (value != getattr(request, name) or value == earlier.get(name))
    }
    folder.write_settings(with_absolute_paths(resolved), derived)


def record_probe_settings(values: Mapping[str, Any], folder: RunFolder) -> None:
    """`probe --config` repeats the probe from them."""
    names = [name for name, setting in SETTINGS.items() if "probe" in setting.commands and name not in _NOT_RECORDED]
    recorded = {name: values[name] for name in names if values.get(name) is not None}
    folder.write_settings(with_absolute_paths(recorded), {})


def _fine_tuning_of_probe(request: S, folder: RunFolder, recorded: dict[str, Any]) -> S:
    """A folder of probe's or auto's has no training to continue.

    So this is a new run from its model, on its data, by the finetune recipe.
    """
    given = request.given()
    names_data = not given.keys().isdisjoint(("data_dir", "train_data"))
    is_same_data = with_absolute_paths(given).items() >= {
        (name, recorded.get(name)) for name in given.keys() & DATA_SPECS
    }
    data = {name: value for name, value in recorded.items() if SETTINGS[name].group == "data" or name == "resize_mode"}
    asked = merged(data if is_same_data or not names_data else {}, given | {"resume": str(folder.best_model())})
    refuse_recorded_commands(asked, given, folder.config)
    # The model has its own crop, under which its head was fitted.
    crop: dict[str, Any] = {name: asked.get(name) for name in ("resize_mode", "resize_inv_factor")}
    tuning = over_file(type(request), find_config(Path("finetune")), asked, "train")
    return tuning.of(tuning.given() | crop, asked, tuning.recipe)


def _continuation_of_run(request: S, folder: RunFolder, recorded: dict[str, Any]) -> S:
    if request.save_dir and RunFolder(request.save_dir).path.resolve() != folder.path.resolve():
        raise UserError(
            f"--resume {folder.path} continues that run in its own folder, so leave out --save-dir. "
            f"To start a new run from its weights, use --resume {folder.last}."
        )
    given, left_out = request.asked(), {*_NOT_RECORDED, "accum_steps"}
    if "lr" not in given:  # a rate that is lowered after a divergence keeps its warm-up
        derived = folder.derived_settings()
        # A value that was edited in config.yaml since then counts as asked for.
        left_out |= {name for name in _FOLLOWERS if name in derived and derived[name] == recorded.get(name)}
    kept = {name: value for name, value in recorded.items() if name not in left_out}
    refuse_recorded_commands(kept, given, folder.config)
    del given["resume"]
    given["save_dir"] = str(folder.path)
    return type(request)(**merged(without_outdated_crops(kept, given), given))


def with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    paths = (*INPUT_FILES, *OUTPUT_FOLDERS, "augment")
    specs = {
        name: SPEC_SEPARATOR.join(map(absolute_spec, data_specs(settings[name])))
        for name in (*DATA_SPECS, "test_data", "unlabelled")
        if settings.get(name)
    }
    files = {name: str(Path(settings[name]).expanduser().absolute()) for name in paths if settings.get(name)}
    model = {"model": absolute_model(settings["model"])} if settings.get("model") else {}
    for name in ("teacher", "ensemble"):
        if settings.get(name):
            models = repeated(settings[name]) if SETTINGS[name].is_repeated else [settings[name]]
            files[name] = REPEAT_SEPARATOR.join(map(_absolute_if_path, models))
    return settings | specs | files | model


def _absolute_if_path(model: str) -> str:
    path = Path(model).expanduser()
    return str(path.absolute()) if path.exists() else model
