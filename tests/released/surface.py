"""The public surface as plain data. `python -m tests.released.surface FOLDER` writes it, to be kept with a release."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import imgclsmob_tp
import model_zoo
from imgclsmob_tp.cli import COMMANDS, main
from imgclsmob_tp.cli.flags import Parser
from tests.support import TINY_NETS, write_classes, write_image

MEMBERS = {
    "model_zoo.Network": "__call__ features feature_maps preprocess classes class_names trainable_variables save "
    "as_keras",
    "model_zoo.Scope": "__truediv__ training variable exact update uniform mark_stage",
    "imgclsmob_tp.ImageClassifier": "logits loss optimizer",
    "imgclsmob_tp.MultiLabelClassifier": "logits loss optimizer",
    "imgclsmob_tp.Config": "from_file",
}
# Commands whose JSON is pinned. They run among the released samples.
_TINY = "--model tiny --batch-size 4 --num-epochs 1 --seed 1"
JSON_COMMANDS = {
    "eval": "eval --resume run --data-dir packed --calc-flops --compare run -j 0",
    "eval of several labels": "eval --resume tags/calibrated.safetensors --data-dir tags --compare tags/run -j 0",
    "predict": "predict --resume run a.jpg",
    "predict of several labels": "predict --resume tags/calibrated.safetensors a.jpg --heatmaps maps",
    "export": "export --resume run --format tflite --output m.tflite",
    "export with a gate": "export --resume tags/calibrated.safetensors --format onnx --output m.onnx",
    "check": "check --data-dir packed -j 0",
    "check of several labels": "check --data-dir tags --multi-label -j 0",
    "pack": "pack --data-dir packed --output again -j 0",
    "models": "models resnet18",
    "probe": "probe --resume run --data-dir photos -j 0",
    "audit": "audit --resume run --data-dir photos -j 0",
    "calibrate": "calibrate --resume run --data-dir packed --output c.safetensors -j 0",
    "runs": "runs run",
    "sweep": f"sweep {_TINY} --data-dir packed --over lr=0.1 -j 0",
}


def flags():
    """Each command's flags, and whether each takes a value."""
    found = {}
    for command, (module, *_) in COMMANDS.items():
        parser = Parser(argument_default=argparse.SUPPRESS)
        importlib.import_module(f"imgclsmob_tp.cli.{module}").add_flags(parser)
        found[command] = {name: action.nargs != 0 for name, action in parser._option_string_actions.items()}
    return found


def choices():
    from imgclsmob_tp.config import SETTINGS

    return {name: list(setting.choices) for name, setting in SETTINGS.items() if setting.choices}


def defaults():
    return {field.name: field.default for field in dataclasses.fields(imgclsmob_tp.Config)}


def parameters(value):
    """A function's parameters in order, as `name`, `name=default` or `*name=default` for a keyword-only one."""
    if not (inspect.isfunction(value) or inspect.ismethod(value)) or value.__module__.startswith("tensorflow"):
        return []
    return [
        ("*" if each.kind is each.KEYWORD_ONLY else "")
        + name
        + ("" if each.default is each.empty else f"={getattr(each.default, '__name__', each.default)!r}")
        for name, each in inspect.signature(value).parameters.items()
    ]


def names():
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (imgclsmob_tp, model_zoo, model_zoo.layers)
        for name in module.__all__
    }
    for owner, members in MEMBERS.items():
        found |= {f"{owner}.{name}": getattr(found[owner], name) for name in members.split()}
    return {name: parameters(value) for name, value in found.items()}


def key_paths(value, prefix=""):
    if isinstance(value, dict):
        return {path for key, inner in value.items() for path in {prefix + key} | key_paths(inner, f"{prefix}{key}.")}
    return {path for inner in value for path in key_paths(inner, prefix)} if isinstance(value, list) else set()


def json_keys(name):
    """Run one of `JSON_COMMANDS` in the working folder."""
    released = Path(__file__).parent
    shutil.copytree(released / "1", Path(), dirs_exist_ok=True)
    shutil.copytree(released / "2" / "several-labels", "tags", dirs_exist_ok=True)
    write_image(Path("a.jpg"))
    write_classes(Path("photos"), {"blue": 10, "red": 10})
    write_image(Path("photos/red/misplaced.jpg"), (40, 40, 220))
    write_image(Path("photos/red/004.jpg"), (40, 40, 220), seed=1)  # it is held out, so that a probe has a confusion
    assert main([*JSON_COMMANDS[name].split(), "--json", "out.json"]) == 0
    return key_paths(json.loads(Path("out.json").read_text()))


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    surface = {"flags": flags(), "choices": choices(), "defaults": defaults(), "names": names()}
    (folder / "surface.json").write_text(json.dumps(surface | {"models": model_zoo.list_models()}, indent=0) + "\n")
    runpy.run_path(str(TINY_NETS))
    keys = {}
    for command in JSON_COMMANDS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            keys[command] = sorted(json_keys(command))
            if command == "sweep":
                (lines,) = Path("runs").glob("*/*/metrics.jsonl")
                keys["metrics.jsonl"] = sorted(json.loads(lines.read_text()))
    (folder / "json_keys.json").write_text(json.dumps(keys, indent=0) + "\n")
