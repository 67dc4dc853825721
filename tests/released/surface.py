"""The public surface as plain data. `python -m tests.released.surface` prints it, to be kept with a release."""

import argparse
import dataclasses
import importlib
import inspect
import json

import imgclsmob_tp
import model_zoo
from imgclsmob_tp.cli.flags import Parser

COMMAND_MODULES = {name: name for name in ("train", "predict", "export", "check", "pack", "models")}
COMMAND_MODULES["eval"] = "evaluate"
MEMBERS = {
    "model_zoo.Network": "__call__ features preprocess classes class_names trainable_variables save",
    "model_zoo.Scope": "__truediv__ training variable exact update uniform",
    "imgclsmob_tp.ImageClassifier": "logits loss optimizer",
}


def flags():
    """Each command's flags, and whether each takes a value."""
    found = {}
    for command, module in COMMAND_MODULES.items():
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
    if not inspect.isfunction(value) or value.__module__.startswith("tensorflow"):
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


if __name__ == "__main__":
    surface = {"flags": flags(), "choices": choices(), "defaults": defaults(), "names": names()}
    print(json.dumps(surface | {"models": model_zoo.list_models()}, indent=0))
