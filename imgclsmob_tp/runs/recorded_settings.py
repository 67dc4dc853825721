"""The settings in a run folder: what was asked for, what was worked out, and asking for them again."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import DEFAULTS, SETTINGS, Config
from imgclsmob_tp.config.files import refuse_recorded_commands
from imgclsmob_tp.config.merging import merged, merged_with_each_version, without_outdated_crops
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR, SPEC_SEPARATOR, data_specs, repeated
from imgclsmob_tp.data.layouts.specs import absolute_spec
from imgclsmob_tp.runs.models.names import absolute_model
from imgclsmob_tp.runs.planning.plan import Plan
from imgclsmob_tp.runs.planning.schedule import default_warmup_epochs, derived_rate
from imgclsmob_tp.runs.storage.checkpoint import LANES
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runs.storage.sweep_winner import is_sweep
from imgclsmob_tp.runtime.errors import UserError

DATA_SPECS = ("data_dir", "train_data", "val_data")
INPUT_FILES = ("resume", "classes", "image_root")
OUTPUT_FOLDERS = ("epochs_dir", "final_dir", "tensorboard_dir")

# These belong to one start, not to the run. Code, above all, is never run because a run folder names it.
_NOT_RECORDED = ("save_dir", "allow_changes", "model_code", "hosts", "rank", "fake_data", "profile")
# These follow other settings, so a resumed run works them out again.
_FOLLOWERS = ("lr", "warmup_epochs")


def record_settings(plan: Plan, folder: RunFolder) -> None:
    """Write the resolved settings, and which of them were worked out rather than asked for."""
    names = [name for name, setting in SETTINGS.items() if "train" in setting.commands and name not in _NOT_RECORDED]
    resolved = {name: getattr(plan.settings, name) for name in names}
    if plan.settings.train_data and plan.settings.data_dir == DEFAULTS["data_dir"]:
        del resolved["data_dir"]
    earlier = {name: value for name, value in (folder.derived_settings() or {}).items() if name not in _FOLLOWERS}
    derived = {
        name: value
        for name, value in resolved.items()
        if value is not None and (value != getattr(plan.request, name) or value == earlier.get(name))
    }
    folder.write_settings(with_absolute_paths(resolved), derived)


def probe_settings(config: Config) -> dict[str, Any]:
    """What a probe's config.yaml has. The same under `probe --config` repeats it."""
    given = config.given().items()
    return with_absolute_paths(
        {name: value for name, value in given if "probe" in SETTINGS[name].commands and name not in _NOT_RECORDED}
    )


def fine_tunings_of_probe(request: Config) -> list[Config]:
    """A probe has no training to continue. So this is a new run from its model, on its data, by the finetune recipe.

    There is a request for each version of the recipe, the current one first.
    """
    assert request.resume
    folder, given = RunFolder(request.resume), request.given()
    recorded = _settings_of(folder)
    names_data = not given.keys().isdisjoint(("data_dir", "train_data"))
    is_same_data = with_absolute_paths(given).items() >= {
        (name, recorded.get(name)) for name in given.keys() & DATA_SPECS
    }
    data = {name: value for name, value in recorded.items() if SETTINGS[name].group == "data" or name == "resize_mode"}
    asked = merged(data if is_same_data or not names_data else {}, given | {"resume": str(folder.best_model())})
    refuse_recorded_commands(asked, given, folder.config)
    # The model has its own crop, under which its head was fitted.
    crop: dict[str, Any] = {name: asked.get(name) for name in ("resize_mode", "resize_inv_factor")}
    return [
        Config(**recipe | crop) for recipe in merged_with_each_version(find_config(Path("finetune")), asked, "train")
    ]


def _settings_of(folder: RunFolder) -> dict[str, Any]:
    if (recorded := folder.settings()) is None:
        raise UserError(f"{folder.path} is not a run folder: it has no config.yaml. Give a run or a model file.")
    return recorded


def with_recorded_settings(request: Config) -> Config:
    """If `resume` is a run folder, what was asked of that run, under what is asked now."""
    if not request.resume or not Path(request.resume).expanduser().is_dir():
        return request
    folder, given = RunFolder(request.resume), request.given()
    if is_sweep(folder.path):  # it is no run to continue, so a new run starts from its winner
        return replace(request, resume=str(folder.best_model()))
    recorded = _settings_of(folder)
    if request.save_dir and RunFolder(request.save_dir).path.resolve() != folder.path.resolve():
        raise UserError(
            f"--resume {folder.path} continues that run in its own folder, so leave out --save-dir. "
            f"To start a new run from its weights, use --resume {folder.last}."
        )
    left_out = {*_NOT_RECORDED, "accum_steps"}
    if "lr" not in given:  # a rate that is lowered after a divergence keeps its warm-up
        derived = folder.derived_settings()
        derived = _derived_by_version_1(recorded, folder) if derived is None else derived
        # A value that was edited in config.yaml since then counts as asked for.
        left_out |= {name for name in _FOLLOWERS if name in derived and derived[name] == recorded.get(name)}
    asked = {name: value for name, value in recorded.items() if name not in left_out}
    refuse_recorded_commands(asked, given, folder.config)
    del given["resume"]
    given["save_dir"] = str(folder.path)
    return Config(**merged(without_outdated_crops(asked, given), given))


def _derived_by_version_1(recorded: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """Such a run does not say what was asked for. Its rate counts as worked out if it is the default one."""
    checkpoint, settings = folder.newest_checkpoint(), Config(**recorded)
    if checkpoint is None or settings.batch_size is None:
        return {}
    global_batch = checkpoint.record.identity[LANES] * settings.batch_size
    if settings.lr != derived_rate(settings, global_batch):
        return {}
    warmup_epochs = default_warmup_epochs(global_batch, settings.num_epochs)
    return {"lr": settings.lr, "warmup_epochs": warmup_epochs}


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
