"""`check` and `pack`, from their settings to their results."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.pack_settings import PackSettings
from imgclsmob_tp.data import check as checking
from imgclsmob_tp.data import pack as packing
from imgclsmob_tp.data.part_names import TEST, UNLABELLED
from imgclsmob_tp.data.partly_labelled import open_partly_labelled
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.shards.description import INFO
from imgclsmob_tp.data.sheet import SIDE, check_sheet_name, save_sheet
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.models.inputs import for_new_images, input_settings_of, rgb_conversion, with_packed_settings
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.training.learning import augmentation_of
from imgclsmob_tp.workflows.data_sets.check_summary import log_findings
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@guarded()
def check(config: Config, sheet: Path | None) -> dict[str, Any]:
    config.check_combination()
    if sheet:
        check_sheet_name(sheet)
        declare_output("--sheet", sheet, is_image=True)
    data = open_partly_labelled(resolve_data(config), as_training_would=True)
    opened, parts = data.labelled, data.labelled.parts_and_test() if data.labelled else {}
    if unlabelled := data.unlabelled_part(parts.get(TEST)):
        parts[UNLABELLED] = unlabelled
    first = next(iter(parts.values()))
    inputs = with_packed_settings(config.inputs, first)
    for part, source in parts.items():
        if part != UNLABELLED:
            log.info("%s: %s: %s", part, printable(source.name), describe(source))
    to_rgb, workers = rgb_conversion(inputs, lambda: first), machine.worker_count(config.num_data_workers)
    report = checking.check(parts, opened.numbers if opened else None, to_rgb, workers, config.max_bad_fraction)
    log_findings(report, opened.about_other_parts() if opened else "")
    if opened and data.refusal:
        log.warning("Training refuses the data as it is: %s", data.refusal)
    if sheet:
        info = ModelInfo("", (), Preprocessing((SIDE, SIDE), **asdict(to_rgb)))
        model = for_new_images(Model(WeightSource(info, ""), info), inputs, first)  # as a new run would see them
        augmentation = augmentation_of(replace(config, **input_settings_of(model, config)))
        save_sheet(first, augmentation, model.info.preprocessing.size, to_rgb, sheet)
    return report


@guarded()
def pack(config: Config, output: Path, settings: PackSettings, part: str) -> dict[str, Any]:
    config.check_combination()
    share = _share(part)
    declare_output("--output", output, is_folder=True)
    declare_output("--output", output / INFO)
    workers = machine.worker_count(config.num_data_workers)
    parts = resolve_data(config).parts_and_test()
    first = next(iter(parts.values()))
    to_rgb = rgb_conversion(with_packed_settings(config.inputs, first), lambda: first)
    result = packing.pack(parts, output, settings, share, workers, to_rgb, config.group_column)
    for message in result["skipped"]:
        log.warning("Left out an image that cannot be read: %s", printable(message))
    is_done = result["shards_done"] == result["shards"]
    outlook = f"Train on them with --data-dir {output}." if is_done else "The other parts write the rest."
    log.info(
        f"{result['shards_done']} of {result['shards']} shards are done, with {result['samples']:,} images. {outlook}"
    )
    if result["skipped"]:
        log.info("Left out %s that cannot be read.", counted(len(result["skipped"]), "image"))
    return result


def _share(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--part must be I/N with I from 0 to N-1, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])
