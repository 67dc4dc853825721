"""The names that the manual shows are public, so a program that uses them keeps working.

A name leaves `public_names.txt` only with a line in docs/upgrading.md. New names are added when they are released.
"""

import inspect
from pathlib import Path

import imgclsmob_tp
import model_zoo
from imgclsmob_tp.cli.commands import COMMANDS, parser_for

MEMBERS = {
    model_zoo.Network: "__call__ features feature_maps preprocess classes class_names "
    "trainable_variables save as_keras",
    model_zoo.Scope: "__truediv__ training variable exact update uniform mark_stage",
    imgclsmob_tp.ImageClassifier: "logits loss optimizer",
    imgclsmob_tp.Config: "from_file",
    imgclsmob_tp.LoadedModel: "classes targets predict predict_proba embed",
}


def todays_names():
    """Each command's flags, and each Python name's parameters."""
    names = {name: [flag for flag in parser_for(name)._option_string_actions if flag != "-h"] for name in COMMANDS}
    owners = {module: module.__all__ for module in (imgclsmob_tp, model_zoo, model_zoo.layers)}
    for owner, members in (owners | {owner: text.split() for owner, text in MEMBERS.items()}).items():
        for name in members:
            value = getattr(owner, name)
            is_ours = inspect.isroutine(value) and not value.__module__.startswith("tensorflow")
            names[f"{owner.__name__}.{name}"] = list(inspect.signature(value).parameters) if is_ours else []
    return names


def test_the_names_that_the_manual_shows_remain():
    today = todays_names()
    for name, *words in map(str.split, Path(__file__).with_name("public_names.txt").read_text().splitlines()):
        assert [
            word for word in (sorted(today[name]) if name in COMMANDS else today[name]) if word in words
        ] == words, name


def test_the_errors_keep_their_kinds():
    assert imgclsmob_tp.UserError is model_zoo.UserError
    assert issubclass(imgclsmob_tp.UserError, ValueError)
    assert issubclass(imgclsmob_tp.RunError, RuntimeError)
    assert not issubclass(imgclsmob_tp.Interrupted, Exception)
