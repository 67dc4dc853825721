"""Telling an export from a model file or a run, by its content."""

from pathlib import Path

from imgclsmob_tp.runtime.errors import UserError

EXPORT_NAMES = {"savedmodel": "a SavedModel", "tflite": "a TFLite file", "onnx": "an ONNX file"}


def export_kind(name: str | None) -> str | None:
    path = Path(name or "").expanduser()
    if name and (path / "saved_model.pb").is_file() and not (path / "config.yaml").exists():
        return "savedmodel"
    if not name or not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if start[4:8] == b"TFL3":
        return "tflite"
    return "onnx" if start[4:11] == b"tf2onnx" or path.suffix.lower() == ".onnx" else None


def refuse_export(name: str | None) -> None:
    if kind := export_kind(name):
        raise UserError(
            f"{name} is {EXPORT_NAMES[kind]}, which only eval and predict take. "
            "Give the run or the model file that it was exported from."
        )
