"""Nothing of the user's is lost, whichever command writes."""

import ast
import json
import shutil
from pathlib import Path

import pytest

from imgclsmob_tp.cli.commands import COMMANDS, parser_for
from imgclsmob_tp.cli.flags import output_path
from tests.data.writers import put
from tests.support import ROOT

DATA, MODEL = "--data-dir set --classes classes.txt -j 0", "--resume run"
TRAINING = "--model tiny --batch-size 4 --num-epochs 1 --device cpu --config settings.yaml"
OF_DATA, OF_MODEL = ["set/val.json", "classes.txt", "set/images/val/red/000.jpg"], ["run/best.safetensors"]
# How each command is run, and files that it reads. Its output flags are found from its parser.
CALLS = {
    "train": (f"{TRAINING} {DATA}", []),
    "sweep": (f"{TRAINING} {DATA} --over lr=0.1", [*OF_DATA, "settings.yaml"]),
    "runs": ("run", ["run/metrics.jsonl", "run/config.yaml"]),
    "probe": (f"{MODEL} {DATA}", [*OF_DATA, *OF_MODEL, "set/test.json"]),
    "audit": (f"{MODEL} {DATA}", [*OF_DATA, *OF_MODEL, "set/test.json"]),
    "label": (f"{MODEL} {DATA} --labels labels.csv --next 2", [*OF_DATA, *OF_MODEL, "set/test.json"]),
    "calibrate": (f"{MODEL} {DATA} --output new.safetensors", [*OF_DATA, *OF_MODEL]),
    "eval": (f"{MODEL} {DATA}", [*OF_DATA, *OF_MODEL, "run/metrics.jsonl"]),
    "predict": (f"{MODEL} set/val.json", ["set/val.json", *OF_MODEL]),
    "export": (f"{MODEL} {DATA} --format tflite --output m.tflite", [*OF_DATA, *OF_MODEL]),
    "serve": (MODEL, OF_MODEL),
    "check": (DATA, OF_DATA),
    "pack": (f"{DATA} --output shards", OF_DATA),
    "models": ("", []),
    "doctor": ("--train-data set/train.json", ["set/train.json"]),
}
# These write only to the cache, or to a draft that `outputs` then puts in place.
MAY_WRITE_DIRECTLY = ("runtime/outputs/", "runtime/cache", "data/archives.py", "data/layouts/demo.py", "exports/")
MAY_WRITE_DIRECTLY += ("data/shards/locations.py", "workflows/features/feature_cache.py")
WRITING_METHODS = {"unlink", "rmtree", "rename", "write_text", "write_bytes", "truncate"}


@pytest.fixture
def files(trained, colours):
    shutil.copytree(trained, "run")
    shutil.copytree(colours, "set/images")
    paths = {part: sorted(Path("set/images", part).glob("*/*")) for part in ("train", "val")}
    for part, own in {"train": paths["train"], "val": paths["val"][1::2], "test": paths["val"][::2]}.items():
        rows = [{"file": str(path.relative_to("set")), "label": path.parent.name} for path in own]
        put(f"set/{part}.json", json.dumps(rows))
    put("classes.txt", "blue\ngreen\nred\n")
    put("settings.yaml", "seed: 1\n")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def output_flags(command):
    return [name for name, action in parser_for(command)._option_string_actions.items() if action.type is output_path]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_of_any_command_replaces_an_input(command, files, cli):
    assert command in CALLS, "Say how the new command is run, and what it reads."
    (flags, inputs), before = CALLS[command], everything()
    for flag in output_flags(command):
        for path in inputs:
            assert path in cli(command, [*flags.split(), flag, path], status=2)
            assert everything().items() >= before.items()


@pytest.mark.parametrize("command", ["train", "probe"])
@pytest.mark.parametrize("name", ["test.json", "metrics.jsonl", "derived.yaml", "failure.json", "probe.json"])
def test_a_run_folder_replaces_no_file_of_the_users(command, name, files, cli):
    if name != "test.json":
        Path("set/test.json").unlink()
        put(f"mine/{name}", "{}")
    before, folder = everything(), "set" if name == "test.json" else "mine"
    assert f"{folder}/{name}" in cli(command, [*CALLS[command][0].split(), "--save-dir", folder], status=2)
    assert everything() == before


def test_a_sweep_replaces_no_file_of_the_users(files, cli):
    put("mine/winner.yaml", "notes")
    assert "mine/winner.yaml" in cli("sweep", [*CALLS["sweep"][0].split(), "--save-dir", "mine"], status=2)


def test_a_second_audit_keeps_the_corrections(files, cli):
    flags = [*CALLS["audit"][0].split(), "--csv", "labels.csv"]
    cli("audit", flags)
    cli("audit", flags)
    assert [path.name for path in Path().glob("labels*")] == ["labels.csv"]
    corrected = put("labels.csv", Path("labels.csv").read_text().replace(",red,", ",blue,", 1)).read_bytes()
    assert "labels.earlier1.csv" in cli("audit", flags)
    assert Path("labels.earlier1.csv").read_bytes() == corrected


def test_an_audits_manifest_reads_back_and_its_page_shows_control_characters(files, cli):
    for old, new in zip(("blue", "green", "red"), ("01", "1", "a\x1b\u202e\nb"), strict=True):
        shutil.copytree(f"set/images/train/{old}", f"odd/{new}")
    shutil.copy("odd/01/000.jpg", "odd/1/\x07.jpg")
    cli("audit", [*MODEL.split(), "--data-dir", "odd", "--csv", "odd.csv", "--report", "odd.html", "-j", 0])
    cli("check", ["--data-dir", "odd.csv", "--json", "r.json", "-j", 0])
    counts = json.loads(Path("r.json").read_text())["parts"]["train"]["class_counts"]
    assert counts == {"01": 16, "1": 17, "a\x1b\u202e\nb": 16}
    assert not {"\x1b", "\u202e", "\x07"} & {*Path("odd.html").read_text()}
    cli("predict", [*MODEL.split(), "odd/1/\x07.jpg", "--heatmaps", "maps"])
    assert all(path.name.isprintable() for path in Path("maps").iterdir())


def test_no_other_module_writes_or_deletes_a_file():
    found = [
        f"{path}:{node.lineno}"
        for path in (ROOT / "imgclsmob_tp").rglob("*.py")
        if not str(path.relative_to(ROOT / "imgclsmob_tp")).startswith(MAY_WRITE_DIRECTLY)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in WRITING_METHODS
    ]
    assert found == []
