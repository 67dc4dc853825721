"""Convert, check, and only then keep."""

import errno
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.splits.opened_data import open_parts
from imgclsmob_tp.evaluation.scoring.trained_model import trained_model
from imgclsmob_tp.exports.formats import FORMATS, format_named
from imgclsmob_tp.exports.formats.format import Format
from imgclsmob_tp.runs.models.label_settings import with_labelling_of
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.runtime.tf_import import load_tensorflow, stderr_held_back
from imgclsmob_tp.workflows.export.samples import samples
from model_zoo.weights.model_file import ModelInfo

_LEAST_INT8_THRESHOLD = 0.01  # a score moves in steps of 0.004
_POOR_AGREEMENT = 0.9


@guarded()
def export(config: Config, kind: str, output: Path, int8: bool) -> dict[str, Any]:
    format = format_named(kind)
    run_model_code(config)
    start, info = trained_model(config)
    if format.needs_head:
        require_head(start, "--format timm needs none.")
    if int8 and not format.quantisations:
        able = " or ".join(each.name for each in FORMATS if each.quantisations)
        raise UserError(f"--int8 goes with --format {able} only.")
    info = format.prepare(info)
    if int8 and not config.data.names_data:
        raise UserError("--int8 is calibrated on images like those that it will get. Give --data-dir or --train-data.")
    parts = open_parts(with_labelling_of(info, config).data, lazy=False) if config.data.names_data else {}
    _check_output(format, output)
    calibration, images = samples(parts, info, int8, machine.worker_count(config.num_data_workers))
    load_tensorflow()
    from imgclsmob_tp.exports.graphs.conversion import Conversion
    from imgclsmob_tp.workflows.export.checking import check
    from model_zoo.network import Network
    from model_zoo.trace import trace
    from model_zoo.weights.start import starting_weights

    traced = trace(info)
    format.check_size(info, [spec.shape for spec in traced.variables.values()])
    weights = starting_weights(start, info, traced, seed=0)
    model = Conversion(_for_int8(info) if int8 else info, traced, weights, calibration)
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        _naming_a_full_disk(output),
        tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as folder,
    ):
        draft = Path(folder) / "draft"
        with stderr_held_back(show_on_failure=False), redirect_stdout(io.StringIO()):
            format.write(model, draft)
        findings = check(format, draft, Network(info, traced, weights), images, int8, info)
        if output.is_dir():
            output.rename(Path(folder) / "replaced")
        draft.replace(output)
    size = sum(path.stat().st_size for path in (output, *output.rglob("*")) if path.is_file())
    log.info("Wrote %s from %s to %s, %.1f MB.", info.name, start.label, output, size / 1e6)
    _log_findings(findings, int8)
    return {"model": info.name, "format": kind, "int8": int8, "output": str(output), "bytes": size, **findings}


def _for_int8(info: ModelInfo) -> ModelInfo:
    """Under a threshold finer than int8's steps, rounding alone would make known images unknown."""
    if not (info.calibration and info.gate) or info.gate.threshold >= _LEAST_INT8_THRESHOLD:
        return info
    log.warning(
        "int8 cannot resolve the model's threshold for unknown images, %.2g. The export has %g in its place.",
        info.gate.threshold,
        _LEAST_INT8_THRESHOLD,
    )
    gate = replace(info.gate, threshold=_LEAST_INT8_THRESHOLD)
    return replace(info, calibration=replace(info.calibration, gate=gate))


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


def _check_output(format: Format, output: Path) -> None:
    declare_output("--output", output, is_folder=format.is_folder)
    for path in output.rglob("*"):
        declare_output("--output", path, is_folder=path.is_dir())
    if output.is_dir() and any(output.iterdir()) and not any(each.is_earlier_export(output) for each in FORMATS):
        raise UserError(f"{output} holds more than an earlier export. Give --output a new or empty folder.")


def _log_findings(findings: dict[str, Any], int8: bool) -> None:
    where = f"In {findings['runtime']}, on {findings['samples']} images,"
    if not int8:
        log.info("%s its logits are within %.1e of the model's.", where, findings["difference"])
        return
    log.info("%s its agreement with the model is %.1f%%.", where, 100 * findings["agreement"])
    if "unknown_agreement" in findings:
        log.info("On whether an image is unknown, it is %.1f%%.", 100 * findings["unknown_agreement"])
    if findings["agreement"] < _POOR_AGREEMENT:
        log.warning("int8 changes many of this model's answers. Measure its error before you use it.")
