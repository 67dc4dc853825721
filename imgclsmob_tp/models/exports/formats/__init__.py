"""The export formats. A new one is a module here and an entry in `FORMATS`."""

from pathlib import Path

from imgclsmob_tp.models.exports.formats.format import Format
from imgclsmob_tp.models.exports.formats.onnx import Onnx
from imgclsmob_tp.models.exports.formats.saved_model import SavedModel
from imgclsmob_tp.models.exports.formats.tflite import Tflite
from imgclsmob_tp.models.exports.formats.timm import Timm
from imgclsmob_tp.models.exports.formats.web import Web
from imgclsmob_tp.runtime.errors import UserError

FORMATS = (SavedModel(), Tflite(), Onnx(), Web(), Timm())


def format_named(name: str) -> Format:
    for format in FORMATS:
        if format.name == name:
            return format
    raise UserError(f"--format must be one of {', '.join(format.name for format in FORMATS)}, not {name!r}.")


def format_of(name: str | None) -> Format | None:
    """Tells an export from a model file or a run by its content."""
    path = Path(name or "").expanduser()
    try:
        return next((format for format in FORMATS if name and format.recognises(path)), None)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def refuse_export(name: str | None) -> None:
    if format := format_of(name):
        raise UserError(
            f"{name} is {format.noun}, which only eval, predict and serve take. "
            "Give the run or the model file that it was exported from."
        )
