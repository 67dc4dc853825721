"""`audit`: wrong labels, near-duplicates and outliers among all the images of a data set."""

from __future__ import annotations

import shlex
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.labels.matching import class_mapping, relabel
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TEST, UNLABELLED
from imgclsmob_tp.data.partly_labelled import open_partly_labelled
from imgclsmob_tp.data.resolve import Dataset, resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.look_alikes import same_pictures
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.views import Concatenation
from imgclsmob_tp.evaluation.reports.pages import shown_path
from imgclsmob_tp.models.inputs import for_new_images, with_packed_settings
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded, optional_path
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.tools.audit.audited_images import AuditedImages, corrected_images
from imgclsmob_tp.tools.audit.duplicates import find_duplicates
from imgclsmob_tp.tools.audit.findings import Findings, manifest_archive, manifest_flags
from imgclsmob_tp.tools.audit.label_errors import LabelDoubts, find_label_errors
from imgclsmob_tp.tools.audit.outliers import find_outliers, neighbour_distances
from imgclsmob_tp.tools.features.backbone import Backbone, with_stages
from imgclsmob_tp.tools.features.embedding import Features, embed
from imgclsmob_tp.tools.features.precision import asked_precision, in_precision
from imgclsmob_tp.training.regression import LabelledFeatures


@guarded()
def audit(config: Config, *, report: File | None = None, csv: File | None = None) -> dict[str, Any]:
    """Gives the `suspects` among the labels, the `duplicates` and the `outliers`, the likeliest first."""
    report, csv = optional_path(report), optional_path(csv)
    declare_output("--report", report)
    declare_output("--csv", csv)
    model = resolve_model(config, Purpose.FEATURES)
    data = resolve_data(config, model.with_info(input_columns=()))  # only its features are read
    parts = _open_parts(data)
    whole = AuditedImages(parts, data.settings.first_spec)
    archive = manifest_archive(whole) if csv else None
    if model.record.epoch is not None:
        log.warning("%s was trained, and may have learnt the wrong labels. Pretrained features find more.", model.label)
    inputs = with_packed_settings(config.inputs.auto_by_default(), whole.parts[0])
    model = for_new_images(model, inputs, whole.parts[0], measured=whole)
    backbone, widths = with_stages(Backbone.for_linear_head(model, config.hardware), len(whole), config.head_stages)
    joined = embed(in_precision(backbone, asked_precision(config), whole), whole)
    features = joined.pooled(backbone)
    if csv:
        _refuse_to_reset(csv, archive, whole, features.is_read, Options.of(data.settings, lazy=False))

    rows, distances = features.rows, neighbour_distances(features)
    part_numbers = np.repeat(np.arange(len(parts)), np.diff(whole.starts))
    to_rgb, workers = model.info.preprocessing.to_rgb, machine.worker_count(config.num_data_workers)
    pairs = find_duplicates(whole, features, float(np.median(distances)), part_numbers, to_rgb, workers)
    doubts = _label_doubts(whole, joined, pairs, widths)
    findings = Findings(
        whole,
        list(parts),
        doubts,
        pairs,
        same_pictures(whole, pairs),
        rows[find_outliers(distances)].tolist(),
        features.is_read,
    )

    findings.log()
    if csv:
        findings.write_manifest(csv, archive)
    if report:
        findings.write_report(report, to_rgb)
    return findings.to_json()


def _refuse_to_reset(
    csv: Path, archive: tuple[Path, Path] | None, whole: AuditedImages, is_read: np.ndarray, options: Options
) -> None:
    """A copy is not enough here, since the next training would read the table without the corrections."""
    if not (corrected := corrected_images(csv, archive[1] if archive else None, whole, is_read, options)):
        return
    names = (csv.with_stem(f"{csv.stem}-{number}") for number in count(2))
    other = shlex.join(["--csv", str(next(name for name in names if not name.exists()))])
    raise UserError(
        f"--csv {csv} has corrections for {counted(len(corrected), 'image')}, which a new table would reset: "
        f"{printable(first_few(map(shown_path, corrected)))}. To start again from the data's labels, give {other}. "
        f"To audit the corrected labels, give the table in place of the data.\n"
        f"Try: {manifest_flags(whole, csv, archive)} {other}"
    )


def _label_doubts(
    everything: AuditedImages, joined: Features, pairs: list[tuple[int, int]], widths: dict[int, int]
) -> list[LabelDoubts]:
    """For each target. Beside images without a label, too few labels are no reason to stop."""
    none = [LabelDoubts.none(len(everything)) for _ in everything.targets]
    whole, rows = everything.labelled, joined.rows[joined.rows < everything.labelled_count]
    if whole is None:
        return none
    folds, targets = Folds.of(whole, [pair for pair in pairs if max(pair) < len(whole)]), whole.targets
    if targets.is_named:
        targets = targets.fitted_to(whole.labels_of(rows), Targets(()), whole.name)
    labelled = LabelledFeatures.for_each_target(joined.vectors, whole, targets)
    for data in labelled:
        if not any(folds.pairs(data.labelled(rows))) or len(data.target.classes) < data.target.least_classes:
            problem = f"{whole.name} has too few classes, groups or different images to audit"
            if len(whole) == len(everything):
                raise UserError(f"{problem}. It needs two of each.")
            log.warning("%s its labels.", problem)
            return none
    return find_label_errors(labelled, rows, folds, widths, _classes_outside_training(whole))


def _classes_outside_training(whole: Concatenation) -> list[str]:
    """A class that only validation has is likely a typing error, so its images are judged however few they are."""
    counts = whole.parts[0].class_counts()
    return [] if counts is None else [name for name, count in zip(whole.classes, counts, strict=True) if not count]


def _open_parts(data: Dataset) -> dict[str, Source]:
    opened = open_partly_labelled(data)
    parts = _labelled_parts(opened.labelled) if opened.labelled else {}
    if unlabelled := opened.unlabelled_part(parts.get(TEST)):
        log.info(f"Images without a label: {len(unlabelled):,}. They are searched for near-duplicates and outliers.")
        parts[UNLABELLED] = unlabelled
    return parts


def _labelled_parts(data: Dataset) -> dict[str, Source]:
    """Under one class list, which has the classes that only validation has too."""
    classes = data.classes
    for source in data.parts.values():
        is_new = class_mapping(source.classes, classes, data.numbers) < 0
        classes += tuple(name for name, is_added in zip(source.classes, is_new, strict=True) if is_added)
    parts = {name: relabel(source, classes, "the data", data.numbers) for name, source in data.parts.items()}
    if test := data.open_test(classes, data.numbers):
        parts[TEST] = test
    for name, source in parts.items():
        log.info("%-5s %s images of %s: %s", name, f"{len(source):,}", printable(source.name), describe(source))
    return parts
