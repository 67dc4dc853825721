"""`check`: reading a whole data set, and printing what would spoil a training."""

from dataclasses import replace
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.config import Config
from imgclsmob_tp.data import check as checking
from imgclsmob_tp.data.part_names import TEST, UNLABELLED
from imgclsmob_tp.data.partly_labelled import open_partly_labelled
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.sheet import SIDE, check_sheet_name, save_sheet
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.models.inputs import for_new_images, input_settings_of, rgb_conversion, with_packed_settings
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded, optional_path
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.training.flips import with_safe_flips
from imgclsmob_tp.training.learning import augmentation_of
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource

_LISTED = 10
_CLASS_FINDINGS = {
    "unknown_in_val": "Validation classes that are not in the class list",
    "only_in_val": "Classes without training images",
    "only_in_train": "Classes without validation images",
}
_DUPLICATE_FINDINGS = {
    "in_train_and_val": "Images in both training and validation, which are not scored",
    "in_test_and_another_part": "Images in both the test part and another",
    "under_two_labels": "Images under two labels",
    "look_alikes": "Images that were rescaled or saved again, which a split keeps together",
    "unlabelled_copies": "Images without a label that repeat another",
}


@guarded()
def check(config: Config, *, sheet: File | None = None) -> dict[str, Any]:
    """Read every image of a data set, and give the findings. Training would fail if there are `failures`."""
    sheet = optional_path(sheet)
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
        info = ModelInfo("", (), Preprocessing((SIDE, SIDE), pixel_range=to_rgb.pixel_range))
        # The sheet shows the images as a new run would see them.
        model = for_new_images(Model(WeightSource(info, ""), info), inputs, first, trains_first_layer=True)
        settings = input_settings_of(model, config)
        settings["flip"] = with_safe_flips(model, config.flip, first).record.flip
        augmentation = augmentation_of(replace(config, **settings))
        save_sheet(first, augmentation, model.info.preprocessing.size, to_rgb, sheet)
    return report


def _log_tables(parts: dict[str, Any]) -> None:
    rows = [
        (name, printable(part["source"]), part["samples"], len(part["class_counts"]), f"{part['imbalance']:.1f} : 1")
        for name, part in parts.items()
    ]
    log.info("%s\n", tabulate(rows, ("part", "source", "images", "classes", "largest : smallest"), intfmt=","))
    counts = [part["class_counts"] for part in parts.values()]
    classes = sorted(
        {name: None for part_counts in counts for name in part_counts}, key=lambda name: -counts[0].get(name, 0)
    )
    table = [(printable(name), *(f"{part_counts.get(name, 0):,}" for part_counts in counts)) for name in classes]
    if len(table) > 2 * _LISTED + 1:
        table[_LISTED:-_LISTED] = [(f"({len(table) - 2 * _LISTED:,} more)", *[""] * len(counts))]
    alignment = ("left", *["right"] * len(counts))
    log.info("%s\n", tabulate(table, ("class", *parts), colalign=alignment, disable_numparse=True))


def log_findings(report: dict[str, Any], other_parts: str) -> None:
    if parts := report["parts"]:
        _log_tables(parts)
    findings = {"Unreadable images": [f"{each['file']}: {each['reason']}" for each in report["unreadable"]]}
    for key, title in _DUPLICATE_FINDINGS.items():
        findings[title] = [
            first_few("{file} ({label})".format(**copy) for copy in group) for group in report.get(key, ())
        ]
    findings["Validation or test images of a group that is trained on, which are not scored"] = report[
        "in_trained_groups"
    ]
    findings |= {title: report[key] for key, title in _CLASS_FINDINGS.items()}
    for title, lines in findings.items():
        if lines:
            shown = [printable(line) for line in lines[:_LISTED]]
            if len(lines) > _LISTED:
                shown.append("... and more, which --json lists")
            log.info("%s: %d\n  %s", title, len(lines), "\n  ".join(shown))
    if "pixel_range" in report:
        log.info("Values from %g to %g are black to white.", *report["pixel_range"])
    if unlabelled := report.get("unlabelled"):
        log.info(f"Images without a label: {unlabelled['samples']:,}. `imgclsmob-tp label` lets you label them.")
    if parts and "val" not in parts:
        log.info("There is no validation part: training needs --val-fraction or --val-data.%s", other_parts)
    if parts and "train" not in parts:
        log.info("There is no training part: this data serves for evaluation only.")
    if not any(findings.values()):
        log.info("No unreadable images, no look-alikes, no duplicates across parts or labels, and no class mismatches.")
