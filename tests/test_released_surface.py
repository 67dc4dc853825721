"""A program written against a release keeps working: its flags, Python names and JSON keys are all still there."""

import json
import shutil
from pathlib import Path

import pytest

import imgclsmob_tp
import model_zoo
from tests.released import surface
from tests.support import write_image

RELEASED = Path(__file__).with_name("released")
SURFACE = json.loads((RELEASED / "f7dbc1d" / "surface.json").read_text())
JSON_KEYS = json.loads((RELEASED / "f7dbc1d" / "json_keys.json").read_text())


def test_the_flags_and_their_choices_remain():
    flags, choices = surface.flags(), surface.choices()
    for command, released in SURFACE["flags"].items():
        assert {name: flags[command].get(name) for name in released} == released
    for name, released in SURFACE["choices"].items():
        assert set(released) <= set(choices[name])


def test_the_settings_keep_their_defaults():
    config = imgclsmob_tp.Config()
    assert {name: getattr(config, name) for name in SURFACE["defaults"]} == SURFACE["defaults"]


def test_the_python_names_take_the_same_arguments():
    names = surface.names()
    for name, released in SURFACE["names"].items():
        positional = [each for each in released if not each.startswith("*")]
        assert names[name][: len(positional)] == positional, name
        assert set(released) <= set(names[name]), name
        assert all("=" in added for added in set(names[name]) - set(released)), name


def test_the_models_remain():
    assert set(SURFACE["models"]) <= set(model_zoo.list_models())


def test_the_errors_keep_their_kinds():
    assert imgclsmob_tp.UserError is model_zoo.UserError
    assert issubclass(imgclsmob_tp.UserError, ValueError)
    assert issubclass(imgclsmob_tp.RunError, RuntimeError)
    assert not issubclass(imgclsmob_tp.Interrupted, Exception)


def key_paths(value, prefix=""):
    if isinstance(value, dict):
        return {path for key, inner in value.items() for path in {prefix + key} | key_paths(inner, f"{prefix}{key}.")}
    return {path for inner in value for path in key_paths(inner, prefix)} if isinstance(value, list) else set()


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("eval", "--resume run --data-dir packed --calc-flops --compare run -j 0"),
        ("predict", "--resume run a.jpg"),
        ("export", "--resume run --format tflite --output m.tflite"),
        ("check", "--data-dir packed -j 0"),
        ("pack", "--data-dir packed --output again -j 0"),
        ("models", "resnet18"),
    ],
)
def test_the_json_keeps_its_keys(command, flags, cli):
    shutil.copytree(RELEASED / "1", Path(), dirs_exist_ok=True)
    write_image(Path("a.jpg"))
    cli(command, [*flags.split(), "--json", "out.json"])
    assert set(JSON_KEYS[command]) <= key_paths(json.loads(Path("out.json").read_text()))


def test_the_metrics_keep_their_keys(tiny):
    result = imgclsmob_tp.train(imgclsmob_tp.Config(**tiny(num_epochs=1)))
    assert set(JSON_KEYS["metrics.jsonl"]) <= key_paths(result.metrics)
    assert (result.folder / "metrics.jsonl").read_text() == json.dumps(result.metrics[0]) + "\n"
