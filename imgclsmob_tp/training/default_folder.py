"""The default folder of a run. It is named for what was asked, so a changed recipe or default moves no run."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.data.images.custom_augmentation import CustomAugmentation
from imgclsmob_tp.formats.position import figure_and_direction
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.formats.upgrade import earlier_requests
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.training.request import DATA_SPECS, INPUT_FILES, with_absolute_paths

_RUNS = Path("runs")
_MOST_LANES = 4096
_COLUMNS = ("image_column", "label_column")
_TEACHING = ("teacher", "ensemble", "unlabelled")


def default_folder(request: Settings, hosts: int, network: str, labelling: dict[str, Any]) -> tuple[Path, bool]:
    """The folder, and whether a run is there. `labelling` has the settings that the first weights hand on."""
    requests = [request, *earlier_requests(request)]
    found = [_folder_for(naming_values(each) | labelling, each, hosts, network) for each in requests]
    return next((each for each in found if each[1]), found[0])


def naming_values(request: Settings) -> dict[str, Any]:
    """Without a recipe, a flag at its default asks for nothing. So a new setting in a later release moves no run."""
    return request.asked() | {"recipe": request.recipe} if request.recipe else request.changed()


def _folder_for(values: dict[str, Any], request: Settings, hosts: int, network: str) -> tuple[Path, bool]:
    """The name covers the lanes too. But a stopped run whose lanes this hardware can share out keeps its folder."""
    for_lanes, devices = _folder_namer(values, network), hosts * request.towers
    if request.global_batch and request.batch_size:
        usual = for_lanes(values.get("global_batch", 0) // values.get("batch_size", 1))
        return usual, RunFolder(usual).has_checkpoints()
    usual = for_lanes(devices * (request.accum_steps or 1))
    if RunFolder(usual).has_checkpoints():
        return usual, True
    if request.accum_steps is None and _RUNS.is_dir():
        existing = set(_RUNS.iterdir())
        for path in map(for_lanes, range(2 * devices, _MOST_LANES + 1, devices)):
            if path in existing and _awaits(RunFolder(path), request.num_gpus):
                return path, True
    return usual, False


def _folder_namer(values: dict[str, Any], network: str) -> Callable[[int], Path]:
    given, others = with_absolute_paths(values), (*DATA_SPECS, *INPUT_FILES, *_COLUMNS, *_TEACHING, "recipe")
    shaping = {name: value for name, value in given.items() if name in others or SETTINGS[name].shapes_result}
    shaping["model"] = network
    if "augment" in shaping:  # an edit is another run, and a move is not
        shaping["augment"] = CustomAugmentation.read(shaping["augment"]).identity
    if "best_metric" in shaping:
        shaping["best_metric"] = figure_and_direction(shaping["best_metric"])[0]
    attempt = f"-attempt{shaping.pop('attempt')}" if "attempt" in shaping else ""
    text = json.dumps(shaping, sort_keys=True)
    return lambda lanes: _RUNS / f"{shaping['model']}-{digest(text, str(lanes))[:8]}{attempt}"


def _awaits(folder: RunFolder, num_gpus: int) -> bool:
    """Whether the run is stopped short of its end, or was last started on this hardware."""
    recorded = folder.settings()
    if recorded is None or not folder.has_checkpoints():
        return False
    if recorded["num_gpus"] == num_gpus:
        return True
    return folder.last_epoch() < recorded["num_epochs"] and not folder.is_in_use()
