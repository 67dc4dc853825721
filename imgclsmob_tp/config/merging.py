"""Laying the settings that were given over those of a file, a recipe or a run."""

from pathlib import Path
from typing import Any, TypeVar

from imgclsmob_tp.config.files import entries, is_run_config, read_settings, refuse_recorded_commands
from imgclsmob_tp.config.inat import is_inat_config, read_inat_config
from imgclsmob_tp.config.recipes import file_for_network, is_recipe, scaled_to_epochs
from imgclsmob_tp.config.schema import SETTINGS, Settings
from imgclsmob_tp.runtime.logs import log

# Each group names one thing in different ways: the first weights, the validation images, the class list, the labels.
_ALTERNATIVES = (
    ("resume", "use_pretrained"),
    ("val_data", "val_fraction", "folds"),
    ("classes", "num_classes"),
    ("target", "label_column"),
)
S = TypeVar("S", bound=Settings)

_CROPS = ("min_crop_area", "resize_inv_factor")


def merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """`stored` under `given`. A given setting also replaces the stored alternatives to it."""
    replaced = {name for group in _ALTERNATIVES if any(given.get(name) for name in group) for name in group}
    if "folds" in replaced and not given.get("folds"):
        replaced.add("fold")
    return {name: value for name, value in stored.items() if name not in replaced} | given


def without_outdated_crops(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The crops in a recipe or a run were chosen for its own geometry. They do not carry over to another."""
    if stored.get("resize_mode") == "auto" and any(given.get(name) for name in (*_CROPS, "pad_crop")):
        stored = {name: value for name, value in stored.items() if name != "resize_mode"}  # a crop is asked for
    if stored.get("resize_mode") == "whole" and given.get("input_size"):
        stored = {name: value for name, value in stored.items() if name != "input_width"}  # it follows the size
    before, after = (
        Settings(resize_mode=each.get("resize_mode"), pad_crop=each.get("pad_crop", 0), tiles=each.get("tiles")).inputs
        for each in (stored, stored | given)
    )
    if before.shows_whole_images == after.shows_whole_images:
        return stored
    return {name: value for name, value in stored.items() if name not in _CROPS}


def over_file(kind: type[S], path: Path | None, given: dict[str, Any], command: str) -> S:
    """The given settings over those of --config that `command` uses. A recipe's values are known as the recipe's."""
    if path is None:
        return kind(**given)
    if not is_recipe(path):
        return kind(**merged_with_file(path, given, command))
    file = file_for_network(path, given) if command == "train" else path
    return kind.of(merged_with_file(file, given, command), given, path.stem)


def over_record(settings: S, recorded: dict[str, Any]) -> S:
    """`settings` with recorded values in place of a recipe's and the defaults. What was asked for stays."""
    asked = settings.asked()
    return settings.of(merged(settings.given() | recorded, asked), asked, settings.recipe)


def merged_with_file(path: Path, given: dict[str, Any], command: str) -> dict[str, Any]:
    stored = read_inat_config(path, command, given) if is_inat_config(path) else read_settings(path)
    if not stored and not entries(path):
        log.warning("%s is empty, so it sets nothing. It takes one setting a line, such as `data_dir: photos`.", path)
    if is_recipe(path):
        stored = scaled_to_epochs(stored, given)
        if given.get("resume"):  # the file knows its network, and a model's record beats a recipe
            stored = {name: value for name, value in stored.items() if name != "model"}
    if is_recipe(path) or is_run_config(path):
        stored = without_outdated_crops(stored, given)
    settings = merged({name: value for name, value in stored.items() if command in SETTINGS[name].commands}, given)
    if is_run_config(path):
        refuse_recorded_commands(settings, given, path)
    return settings
