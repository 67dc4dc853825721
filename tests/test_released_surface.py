"""A program written against a release keeps working: its flags, Python names and JSON keys are all still there."""

import json
from pathlib import Path

import pytest

import imgclsmob_tp
import model_zoo
from tests.released import surface

RELEASED = Path(__file__).with_name("released")
RELEASES = ("f7dbc1d", "9365654")
JSON_KEYS = [json.loads((RELEASED / release / "json_keys.json").read_text()) for release in RELEASES]


@pytest.fixture(params=RELEASES)
def pinned(request):
    return json.loads((RELEASED / request.param / "surface.json").read_text())


def test_the_flags_and_their_choices_remain(pinned):
    flags, choices = surface.flags(), surface.choices()
    for command, released in pinned["flags"].items():
        assert {name: flags[command].get(name) for name in released} == released
    for name, released in pinned["choices"].items():
        assert set(released) <= set(choices[name])


def test_the_settings_keep_their_defaults(pinned):
    config = imgclsmob_tp.Config()
    assert {name: getattr(config, name) for name in pinned["defaults"]} == pinned["defaults"]


def test_the_python_names_take_the_same_arguments(pinned):
    names = surface.names()
    for name, released in pinned["names"].items():
        positional = [each for each in released if not each.startswith("*")]
        assert names[name][: len(positional)] == positional, name
        assert set(released) <= set(names[name]), name
        assert all("=" in added for added in set(names[name]) - set(released)), name


def test_the_models_remain(pinned):
    assert set(pinned["models"]) <= set(model_zoo.list_models())


def test_the_errors_keep_their_kinds():
    assert imgclsmob_tp.UserError is model_zoo.UserError
    assert issubclass(imgclsmob_tp.UserError, ValueError)
    assert issubclass(imgclsmob_tp.RunError, RuntimeError)
    assert not issubclass(imgclsmob_tp.Interrupted, Exception)


def released_keys(name):
    return {key for release in JSON_KEYS for key in release.get(name, ())}


@pytest.mark.parametrize("command", surface.JSON_COMMANDS)
def test_the_json_keeps_its_keys(command):
    assert released_keys(command)
    assert released_keys(command) <= surface.json_keys(command)


def test_the_metrics_keep_their_keys(tiny):
    result = imgclsmob_tp.train(imgclsmob_tp.Config(**tiny(num_epochs=1)))
    assert released_keys("metrics.jsonl") - {"val_sensitivity", "val_specificity"} <= surface.key_paths(result.metrics)
    assert (result.folder / "metrics.jsonl").read_text() == json.dumps(result.metrics[0]) + "\n"
