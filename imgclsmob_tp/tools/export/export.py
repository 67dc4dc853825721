"""Convert, check, and only then keep."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config, DataSettings
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.evaluation.prediction.drift import without_features
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.models.exports.export import read_export
from imgclsmob_tp.models.exports.formats import FORMATS, format_named
from imgclsmob_tp.models.exports.formats.format import BROKEN_AGREEMENT, QUANTISATIONS, Format
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import declare_output, draft_of, guarded, optional_path
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.pooling import CASE_PREFIX
from imgclsmob_tp.tools.export.card import figure_tables, write_card
from imgclsmob_tp.tools.export.reference import Reference, error_in_words
from imgclsmob_tp.tools.export.samples import images_to_calibrate, images_to_check

_LISTED_LAYERS = 10


@guarded()
def export(
    config: Config,
    format: str,
    output: File,
    *,
    quantize: str | None = None,
    min_agreement: float | None = None,
    card: File | None = None,
) -> dict[str, Any]:
    """Write the model in one of the formats of `export --format`, and give the findings of its check."""
    writer, output, card = format_named(format), Path(output).expanduser(), optional_path(card)
    _check_quantisation(writer, quantize)
    _check_request(config.data, quantize, min_agreement)
    start = resolve_model(config, Purpose.CONVERT)
    if writer.needs_head:
        start.require_head("--format timm needs none.")
    _check_bank(start, config.data, quantize)
    if start.record.pooling and writer.why_no_cases:
        raise UserError(
            f"{start.label} answers for cases of several images, which --format {format} cannot hold: "
            f"{writer.why_no_cases}. Choose another, such as --format onnx."
        )
    if start.input_columns and writer.why_no_columns:
        raise UserError(
            f"{start.label} takes columns beside the image, which --format {format} cannot hold: "
            f"{writer.why_no_columns}. Choose another, such as --format onnx."
        )
    data = resolve_data(config, start, for_scoring=config.data.names_data)
    start = with_inputs(start, config.inputs, data.first_part)
    info = writer.prepare(start.info, quantize)
    parts = data.parts if data.settings.names_data else {}
    check_outputs(writer, output, card)
    workers = machine.worker_count(config.num_data_workers)
    images, columns, truth = images_to_check(parts, replace(start, info=info), bool(quantize or min_agreement), workers)
    load_tensorflow()
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from imgclsmob_tp.tools.export.attempts import write_draft
    from model_zoo.trace import trace
    from model_zoo.weights.start import starting_weights

    traced = trace(info)
    writer.check_size(info, [spec.shape for spec in traced.variables.values()])
    weights = starting_weights(start.weights, info, traced, seed=0)
    record = replace(start.record, calibration_answers=without_features(start.record.calibration_answers))
    model = Conversion(record.stored_in(info), traced, weights, quantize)
    if quantize == "int8":
        model = replace(model, calibration_images=images_to_calibrate(parts, info, workers))
    output = output.resolve()
    with _naming_a_full_disk(output), draft_of(output) as draft:
        findings = write_draft(
            writer, model, Reference(model.info, weights, images, columns, truth, not parts), draft, min_agreement
        )
    size = sum(path.stat().st_size for path in (output, *output.rglob("*")) if path.is_file())
    log.info("Wrote %s from %s to %s, %.1f MB.", info.name, start.label, output, size / 1e6)
    result = {"model": info.name, "format": format, "int8": quantize == "int8", "quantize": quantize}
    result |= {"output": str(output), "bytes": size, **findings}
    result["drawn_images"] = not parts
    _log_findings(result)
    if names := start.input_columns.export_names:
        result["column_inputs"] = names
        log.info(
            "Beside the images it takes %s, with a value for each image. A number is a float32, or NaN if it is "
            "missing. A category is text, spelt as in the export's description.",
            ", ".join(names),
        )
    if record.pooling:
        log.info(
            "Give it the images of one case as a batch. The outputs named %s... answer for that case.", CASE_PREFIX
        )
    if version := writer.least_runtime(output):
        result["min_runtime_version"] = version
        log.info("The file needs version %s or later of its runtime.", version)
    if card:
        prepared = replace(start, info=info)
        shipped = Model.of(read_export(output, writer)) if writer.recognises(output) else prepared
        figures = figure_tables(prepared, shipped, data, config.hardware)
        write_card(card, prepared, Cost(traced.params, traced.macs), result, figures)
        log.info("The model card is in %s.", card)
    return result


def _check_quantisation(format: Format, quantize: str | None) -> None:
    if quantize not in (None, *QUANTISATIONS):
        raise UserError(f"--quantize must be one of {', '.join(QUANTISATIONS)}, not {quantize!r}.")
    if quantize not in (None, *format.quantisations):
        able = ", ".join(each.name for each in FORMATS if quantize in each.quantisations)
        raise UserError(f"--format {format.name} has no {quantize} quantisation. These formats have it: {able}.")


def _check_request(data: DataSettings, quantize: str | None, min_agreement: float | None) -> None:
    if min_agreement is not None and not BROKEN_AGREEMENT <= min_agreement <= 1:
        raise UserError(
            f"--min-agreement is a share from {BROKEN_AGREEMENT} to 1, such as 0.98, not {min_agreement:g}."
        )
    if quantize == "int8" and not data.names_data:
        raise UserError("int8 is calibrated on images like those that it will get. Give --data-dir or --train-data.")
    if min_agreement and not data.names_data:
        raise UserError("--min-agreement is measured on your images. Give --data-dir or --val-data.")


def _check_bank(model: Model, data: DataSettings, quantize: str | None) -> None:
    if model.info.compares_patches and quantize == "int8":
        raise UserError(
            f"int8 takes its ranges from good parts, and would clip the very distances by which {model.label} finds a "
            "defect. Use --quantize dynamic or --quantize float16."
        )
    if model.info.compares_patches and quantize == "dynamic" and not data.names_data:
        raise UserError(
            "--quantize dynamic moves each patch's distance, and only your images can show that good parts still pass. "
            "Give --data-dir or --val-data, or use --quantize float16."
        )


@contextmanager
def _naming_a_full_disk(output: Path) -> Iterator[None]:
    """TensorFlow and the converters pass it on in errors of their own, which keep only the system's words."""
    try:
        yield
    except Exception as error:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number), str(output)) from None
        raise


def check_outputs(format: Format, output: Path, card: Path | None) -> None:
    """The card may lie in the export's folder, as it does on Hugging Face's hub."""
    if card and card.suffix.lower() != ".md":
        raise UserError(f"--card {card} is a Markdown file. End its name in .md.")
    if card and not format.is_folder and output.resolve() in card.resolve().parents:
        raise UserError(f"--card {card} would lie in --output {output}, which is a file. Choose another path.")
    declare_output("--output", output, is_folder=format.is_folder)
    declare_output("--card", card)
    inside = [path for path in output.rglob("*") if not (card and path.resolve() == card.resolve())]
    for path in inside:
        declare_output("--output", path, is_folder=path.is_dir())
    files = {path.relative_to(output).as_posix() for path in inside if not path.is_dir() or path.is_symlink()}
    if files and not any(each.is_earlier_export(output, files) for each in FORMATS):
        raise UserError(f"{output} holds more than an earlier export. Give --output a new or empty folder.")


def _log_findings(result: dict[str, Any]) -> None:
    images = "drawn images" if result["drawn_images"] else "images"
    where = f"In {result['runtime']}, on {result['samples']} {images},"
    if result["quantize"]:
        log.info("%s its agreement with the model is %.1f%%.", where, 100 * result["agreement"])
    else:
        log.info("%s its logits are within %.1e of the model's.", where, result["difference"])
    if result["quantize"] and "unknown_agreement" in result:
        log.info("It agrees with the model's 'unknown' verdict on %.1f%% of them.", 100 * result["unknown_agreement"])
    for error in result["errors"]:
        log.info("It has %s.", error_in_words(error))
    if result.get("float_ops"):
        layers = printable(first_few(result["float_layers"], _LISTED_LAYERS))
        log.info("Ops that lose most in int8 stay in float, %d in all. They are in %s.", result["float_ops"], layers)
    log.info("One image takes %.3g ms on this machine's CPU (threads: %d).", result["latency_ms"], machine.cores())
