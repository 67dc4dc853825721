"""`imgclsmob-tp check`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, settings_from, write_json
from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.runtime.outputs import declare_output

_LISTED = 10
_CLASS_FINDINGS = {
    "unknown_in_val": "Validation classes that are not in the class list",
    "only_in_val": "Classes without training images",
    "only_in_train": "Classes without validation images",
}
_DUPLICATE_FINDINGS = {
    "in_train_and_val": "Images in both training and validation, which flatter the error",
    "in_test_and_another_part": "Images in both the test part and another",
    "under_two_labels": "Images under two labels",
}


def add_flags(parser: Parser) -> None:
    add_json(parser)
    add_output(parser, "--sheet", "FILE.png", "save augmented samples with their labels")
    add_settings(parser, "check")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.data.check import check
    from imgclsmob_tp.data.sheet import check_sheet_name, save_sheet
    from imgclsmob_tp.data.splits.opened_data import about_other_parts, open_data
    from imgclsmob_tp.data.summary import describe
    from imgclsmob_tp.runs.models.input_settings import augmentation_of, rgb_conversion, with_packed_settings
    from imgclsmob_tp.runtime import machine
    from imgclsmob_tp.runtime.logs import log

    config = Config(**settings_from(flags, "check"))
    config.check_combination()
    if "sheet" in flags:
        check_sheet_name(flags["sheet"])
        declare_output("--sheet", flags["sheet"], is_image=True)
    opened = open_data(config.data, lazy=False)
    test = opened.open_test(opened.classes, opened.numbers)
    parts = opened.parts | ({"test": test} if test else {})
    first = next(iter(parts.values()))
    config = with_packed_settings(config, first)
    for part, source in parts.items():
        log.info("%s: %s: %s", part, printable(source.name), describe(source))
    to_rgb, workers = rgb_conversion(config, lambda: first), machine.worker_count(config.num_data_workers)
    report = check(parts, opened.numbers, to_rgb, workers, config.max_bad_fraction)
    _print(report, about_other_parts(opened))
    write_json(flags, report)
    if "sheet" in flags:
        save_sheet(first, augmentation_of(config), to_rgb, flags["sheet"])
    if report["failures"]:
        raise UserError(f"Training would fail: {'; '.join(report['failures'])}.")


def _print(report: dict[str, Any], other_parts: str) -> None:
    from tabulate import tabulate

    from imgclsmob_tp.runtime.logs import log

    parts = report["parts"]
    rows = [
        (name, printable(part["source"]), part["samples"], len(part["class_counts"]), f"{part['imbalance']:.1f} : 1")
        for name, part in parts.items()
    ]
    log.info("%s\n", tabulate(rows, ("part", "source", "images", "classes", "largest : smallest"), intfmt=","))
    counts = [part["class_counts"] for part in parts.values()]
    classes = sorted({name: None for own in counts for name in own}, key=lambda name: -counts[0].get(name, 0))
    table = [(printable(name), *(f"{own.get(name, 0):,}" for own in counts)) for name in classes]
    if len(table) > 2 * _LISTED + 1:
        table[_LISTED:-_LISTED] = [(f"({len(table) - 2 * _LISTED:,} more)", *[""] * len(counts))]
    alignment = ("left", *["right"] * len(counts))
    log.info("%s\n", tabulate(table, ("class", *parts), colalign=alignment, disable_numparse=True))

    findings = {"Unreadable images": [f"{each['file']}: {each['reason']}" for each in report["unreadable"]]}
    for key, title in _DUPLICATE_FINDINGS.items():
        findings[title] = [first_few(f"{copy['file']} ({copy['label']})" for copy in group) for group in report[key]]
    findings |= {title: report[key] for key, title in _CLASS_FINDINGS.items()}
    for title, lines in findings.items():
        if lines:
            shown = [printable(line) for line in lines[:_LISTED]]
            if len(lines) > _LISTED:
                shown.append("... and more, which --json lists")
            log.info("%s: %d\n  %s", title, len(lines), "\n  ".join(shown))
    if "pixel_range" in report:
        log.info("Values from %g to %g are black to white.", *report["pixel_range"])
    if "val" not in parts:
        log.info("There is no validation part: training needs --val-fraction or --val-data.%s", other_parts)
    if "train" not in parts:
        log.info("There is no training part: this data serves for evaluation only.")
    if not any(findings.values()):
        log.info("No unreadable images, no duplicates across parts or labels, and no class mismatches.")
