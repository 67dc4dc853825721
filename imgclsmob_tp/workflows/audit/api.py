"""`audit`: wrong labels, near-duplicates and outliers among all the images of a data set."""

from __future__ import annotations

import shlex
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.concatenation import Concatenation
from imgclsmob_tp.data.labels.matching import class_mapping, relabel
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TEST, UNLABELLED
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.folds import Folds
from imgclsmob_tp.data.splits.opened_data import OpenedData
from imgclsmob_tp.data.splits.partly_labelled import open_partly_labelled
from imgclsmob_tp.data.splits.units import copies_in
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.evaluation.reports.pages import shown_path
from imgclsmob_tp.runs.models.input_settings import with_input_settings, with_packed_settings
from imgclsmob_tp.runs.models.label_settings import with_labelling_of_first_weights
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.weights import choose_weights
from imgclsmob_tp.runs.models.whole_images import for_new_images
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.targets.targets import NamedTargets, Targets
from imgclsmob_tp.workflows.audit.audited_images import AuditedImages
from imgclsmob_tp.workflows.audit.corrections import corrected_images
from imgclsmob_tp.workflows.audit.duplicates import find_duplicates
from imgclsmob_tp.workflows.audit.findings import Findings, manifest_archive, manifest_flags
from imgclsmob_tp.workflows.audit.label_errors import LabelDoubts, find_label_errors
from imgclsmob_tp.workflows.audit.outliers import find_outliers, neighbour_distances
from imgclsmob_tp.workflows.features.backbone import Backbone, with_default_backbone
from imgclsmob_tp.workflows.features.embedding import Features, embed
from imgclsmob_tp.workflows.features.regression import LabelledFeatures
from imgclsmob_tp.workflows.features.stages import with_stages
from model_zoo.probing import with_probe_pooling


@guarded()
def audit(config: Config, report: Path | None, csv: Path | None) -> dict[str, Any]:
    declare_output("--report", report)
    declare_output("--csv", csv)
    config = with_labelling_of_first_weights(with_default_backbone(config))
    config.check_combination()
    run_model_code(config)
    parts = _open_parts(config)
    whole = AuditedImages(parts, config.train_data or config.val_data or config.data_dir)
    archive = manifest_archive(whole) if csv else None
    weights = choose_weights(config)
    if "epoch" in weights.info.training:
        log.warning(
            "%s was trained, and may have learnt the wrong labels. Pretrained features find more.", weights.label
        )
    asked, start = for_new_images(with_packed_settings(config, whole.parts[0]), weights.info, whole.parts[0])
    info = with_input_settings(start, asked, lambda: whole)
    backbone, widths = with_stages(
        Backbone.of(weights, with_probe_pooling(info), config.model_code), len(whole), config
    )
    joined = embed(backbone, whole, config)
    features = joined.pooled(backbone)
    if csv:
        _refuse_to_reset(csv, archive, whole, features.is_read, Options.of(config.data, lazy=False))

    rows, distances = features.rows, neighbour_distances(features)
    part_numbers = np.repeat(np.arange(len(parts)), np.diff(whole.starts))
    to_rgb, workers = info.preprocessing.to_rgb, machine.worker_count(config.num_data_workers)
    pairs = find_duplicates(whole, features, float(np.median(distances)), part_numbers, to_rgb, workers)
    doubts = _label_doubts(whole, joined, pairs, widths)
    findings = Findings(
        whole,
        list(parts),
        doubts,
        pairs,
        copies_in(whole, pairs),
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
    if isinstance(targets, NamedTargets):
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


def _open_parts(config: Config) -> dict[str, Source]:
    opened = open_partly_labelled(config.data)
    parts = _labelled_parts(opened.labelled) if opened.labelled else {}
    if unlabelled := opened.unlabelled_part(config.data, parts.get(TEST)):
        log.info(f"Images without a label: {len(unlabelled):,}. They are searched for near-duplicates and outliers.")
        parts[UNLABELLED] = unlabelled
    return parts


def _labelled_parts(data: OpenedData) -> dict[str, Source]:
    """Under one class list, which has the classes that only validation has too."""
    classes = data.classes
    for source in data.parts.values():
        is_new = class_mapping(source.classes, classes, data.numbers) < 0
        classes += tuple(name for name, own in zip(source.classes, is_new, strict=True) if own)
    parts = {name: relabel(source, classes, "the data", data.numbers) for name, source in data.parts.items()}
    if test := data.open_test(classes, data.numbers):
        parts[TEST] = test
    for name, source in parts.items():
        log.info("%-5s %s images of %s: %s", name, f"{len(source):,}", printable(source.name), describe(source))
    return parts
