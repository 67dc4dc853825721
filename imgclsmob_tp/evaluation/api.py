"""`imgclsmob_tp.evaluate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.datasets import open_validation_data
from imgclsmob_tp.data.labels import relabel
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation.printing import log_result
from imgclsmob_tp.evaluation.report import write_report
from imgclsmob_tp.evaluation.trained import held_out_by, other_model, trained_model
from imgclsmob_tp.metrics import statistics
from imgclsmob_tp.metrics.predictions import NO_CLASS, Predictions
from imgclsmob_tp.metrics.top_k import ErrorCounts
from imgclsmob_tp.runs.model_choice import run_model_code
from imgclsmob_tp.runtime.logs import log, log_file, versions
from imgclsmob_tp.runtime.outputs import check_writable, csv_output
from imgclsmob_tp.runtime.tf_import import load_tensorflow

File = str | os.PathLike[str] | None

_COLUMNS = ("file", "label", "predicted", "probability", "correct", "label_probability", "label_rank")


def evaluate(config: Config, *, predictions: File = None, compare: File = None, report: File = None) -> dict[str, Any]:
    """Score a model. Gives `samples`, `skipped`, `top1_error` and `top5_error` (fractions), among others."""
    with log_file() as start_log:
        run_model_code(config)
        origin, info = trained_model(config)
        other = other_model(config, os.fspath(compare)) if compare else None
        for flag, path in (("--predictions", predictions), ("--report", report)):
            if path:
                inputs = (origin.label, config.val_data, config.train_data, config.data_dir, config.classes)
                check_writable(flag, Path(path).expanduser(), inputs)
        images = fixed_sample(open_validation_data(config, held_out_by(info)), config.val_samples)
        source = relabel(images, info.classes, origin.label)
        other_source = relabel(images, other[1].classes, other[0].label) if other else source
        if config.save_dir or config.logging_file_name:
            start_log(Path(config.save_dir or ".").expanduser() / (config.logging_file_name or "eval.log"))
        log.info("%s", versions(config.log_packages, config.log_pip_packages))

        load_tensorflow()
        from imgclsmob_tp.evaluation.scoring import score

        counts, verdicts, traced = score(config, origin, info, source)
        result = {"model": info.name, "samples": counts.samples, "skipped": counts.skipped, **_errors(counts)}
        result["params"] = traced.params
        if config.calc_flops:
            result |= {"macs": traced.macs, "flops": 2 * traced.macs}
        result |= _explanations(verdicts, info.classes)
        if other:
            if held_out_by(info) and held_out_by(other[1]) != held_out_by(info):
                log.warning("%s was not trained on the same split, so it may have seen these images.", other[0].label)
            other_counts, other_verdicts, _ = score(config, *other, other_source)
            result["compare"] = {"model": other[1].name, "weights": other[0].label, **_errors(other_counts)}
            result["compare"] |= statistics.paired_comparison(verdicts, other_verdicts)
        log_result(result, config.top_ks)
        if predictions:
            _write_predictions(Path(predictions).expanduser(), verdicts, source)
        if report:
            write_report(Path(report).expanduser(), result, config.top_ks, origin, info, verdicts, source)
            log.info("The report is in %s.", report)
    return result


def _errors(counts: ErrorCounts) -> dict[str, Any]:
    errors = {f"top{k}_error": error for k, error in counts.errors.items()}
    return errors | {f"top{k}_interval": statistics.wilson_interval(n, counts.samples) for k, n in counts.wrong.items()}


def _explanations(verdicts: Predictions, classes: Sequence[str]) -> dict[str, Any]:
    rows, bins = statistics.per_class(verdicts, classes), statistics.reliability(verdicts)
    return {
        **statistics.macro_averages(rows),
        "calibration_error": statistics.calibration_error(bins),
        "reliability": bins,
        "most_confused": statistics.most_confused(verdicts, classes),
        "per_class": rows,
    }


def _write_predictions(path: Path, verdicts: Predictions, source: Source) -> None:
    scored, right = verdicts.scored, verdicts.right
    with csv_output(path, _COLUMNS) as write:
        for index, predicted in enumerate(verdicts.predicted.tolist()):
            known = (source.key(index), source.classes[source.label(index)])
            if predicted == NO_CLASS:
                write((*known, "", "", 0 if scored[index] else "", "", ""))
                continue
            confidence, own = (
                float(f"{each[index]:.6g}") for each in (verdicts.confidences, verdicts.label_probabilities)
            )
            write((*known, source.classes[predicted], confidence, int(right[index]), own, verdicts.ranks[index] + 1))
