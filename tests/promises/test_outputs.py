"""Nothing of the user's is lost, whichever command writes."""

import ast
import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from imgclsmob_tp.cli.commands import COMMANDS, parser_for
from imgclsmob_tp.cli.flags import output_path
from tests.data.writers import put
from tests.support import ROOT, overridden, write_image

DATA, MODEL = "--data-dir set --classes classes.txt -j 0", "--resume run"
TRAINING = "--model tiny --batch-size 4 --num-epochs 1 --device cpu --config settings.yaml"
OF_DATA, OF_MODEL = ["set/val.json", "classes.txt", "set/images/val/red/000.jpg"], ["run/best.safetensors"]
# How each command is run, and files that it reads. Its output flags are found from its parser.
CALLS = {
    "train": (f"{TRAINING} {DATA}", []),
    "sweep": (f"{TRAINING} {DATA} --over lr=0.1", [*OF_DATA, "settings.yaml"]),
    "runs": ("run", ["run/metrics.jsonl", "run/config.yaml"]),
    "auto": (f"{MODEL} {DATA} --input-size 16 --format tflite", [*OF_DATA, *OF_MODEL, "set/test.json"]),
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
NAMES = {"--json": "r.json", "--csv": "t.csv", "--predictions": "t.csv", "--report": "r.html", "--sheet": "s.png"}
NAMES |= {"--card": "README.md", "--embeddings": "e.npz", "--heatmaps": "maps", "--output": "m.safetensors"}
# An input, a folder that only ever gains files, and a file with a history of its own.
NOT_REPLACED = {("predict", "--submission"), ("predict", "--sort-into"), ("label", "--labels")}
# These write only to the cache, or to a draft that `outputs` then puts in place.
MAY_WRITE_DIRECTLY = (
    "runtime/outputs/",
    "runtime/cache",
    "data/archives.py",
    "data/layouts/demo.py",
    "models/exports/",
)
MAY_WRITE_DIRECTLY += ("data/shards/locations.py", "data/loading/decoded.py", "tools/features/feature_cache.py")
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
    inputs, before = CALLS[command][1], everything()
    for flag in set(output_flags(command)) - {"--submission"}:  # that is a sample to read, in any kind of table
        for path in inputs:
            assert path in cli(command, overridden(CALLS[command][0].split(), [flag, path]), status=2)
            assert everything().items() >= before.items()


@pytest.mark.parametrize("command", ["train", "probe", "auto"])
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


@pytest.mark.parametrize(
    "command",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "doctor")) for name in COMMANDS if output_flags(name)],
)
def test_every_output_keeps_a_copy_of_the_users_file_and_none_of_its_own(command, files, cli):
    flags = [flag for flag in output_flags(command) if (command, flag) not in NOT_REPLACED]
    assert {*flags} <= NAMES.keys(), "Give the new output flag a file's name."
    call = overridden(CALLS[command][0].split(), [word for flag in flags for word in (flag, f"out/{NAMES[flag]}")])
    cli(command, call)
    written = [path for path in Path("out").rglob("*") if path.is_file() and path.parent.name != ".pack"]
    written = [path for path in written if path.suffix != ".tar"]  # a shard that is done is never written again
    assert len(written) >= len(flags)
    for path in written:
        path.write_text(f"notes in {path}")
    printed = cli(command, call)
    copies = sorted(Path("out").rglob("*.earlier*"))
    assert {copy.read_text() for copy in copies} == {f"notes in {path}" for path in written}
    assert all(copy.name in printed for copy in copies)
    cli(command, call)
    assert sorted(Path("out").rglob("*.earlier*")) == copies


def test_our_output_is_replaced_without_a_copy_until_it_is_edited(cli, monkeypatch):
    def names_after(*flags):
        cli("models", ["--json", "link.json", *flags])
        return sorted(path.name for path in Path().glob("*.json"))

    Path("link.json").symlink_to(put("m.json", ""))
    assert names_after() == names_after("--max-params", "1M") == ["link.json", "m.json"]
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(put("no folder", "")))
    assert names_after("--max-params", "1M") == ["link.json", "m.json"]
    for _ in range(2):
        put("m.json", "notes")
        assert names_after() == ["link.json", "m.earlier1.json", "m.json"]
    assert Path("m.earlier1.json").read_text() == "notes"
    assert Path("link.json").is_symlink()


@pytest.mark.slow
def test_an_exports_folder_is_kept_once_its_card_is_edited(files, cli):
    flags = [*MODEL.split(), "--format", "savedmodel", "--output", "saved", "--card", "saved/README.md"]
    put("saved/README.md", "Months of notes")
    cli("export", flags)
    cli("export", flags)
    assert sorted(path.name for path in Path().glob("saved*")) == ["saved", "saved.earlier1"]
    assert Path("saved.earlier1/README.md").read_text() == "Months of notes"


def test_a_training_keeps_the_users_model_and_edited_settings(files, cli):
    flags = [*CALLS["train"][0].split(), "--save-dir", "mine", "--final-dir", put("m.safetensors", "mine")]
    cli("train", flags)
    edited = put("mine/config.yaml", Path("mine/config.yaml").read_text() + "# a remark\n").read_text()
    cli("train", overridden(flags, ["--num-epochs", 2, "--allow-changes"]))
    copies = {str(path): path.read_text() for path in Path().rglob("*.earlier*")}
    assert copies == {"m.earlier1.safetensors": "mine", "mine/config.earlier1.yaml": edited}


def test_predictions_keep_the_table_that_the_model_was_trained_on(files, cli):
    cli("audit", [*CALLS["audit"][0].split(), "--csv", "labels.csv"])
    labels = Path("labels.csv").read_bytes()
    cli("probe", [*MODEL.split(), "--train-data", "labels.csv", "--split-column", "split", "--save-dir", "p", "-j", 0])
    cli("predict", ["--resume", "p", "set/images/val", "--csv", "labels.csv"])
    assert Path("labels.earlier1.csv").read_bytes() == labels


@pytest.mark.parametrize(("pattern", "new"), [(",red,", ",blue,"), (".*/train/red/003.*\n", "")])
def test_a_second_audit_resets_no_correction(pattern, new, files, cli):
    flags = [*CALLS["audit"][0].split(), "--csv", "labels.csv"]
    cli("audit", flags)
    corrected = re.sub(pattern, new, Path("labels.csv").read_text(), count=1)
    saved = put("labels.csv", "\ufeff" + corrected.replace(",", ";")).read_bytes()  # as a spreadsheet saves it
    printed = cli("audit", flags, status=2)
    assert " 1 image," in printed
    cli("audit", [*MODEL.split(), "-j", 0, *shlex.split(printed.rpartition("Try: ")[2])])
    assert Path("labels.csv").read_bytes() == saved
    old, again = (csv.reader(text.splitlines()) for text in (corrected, Path("labels-2.csv").read_text()))
    assert sorted(row[:2] for row in again) == sorted(row[:2] for row in old)


def test_a_table_without_corrections_takes_new_photos(files, cli):
    flags = [*MODEL.split(), "--data-dir", "set/images", "-j", 0, "--csv", "labels.csv"]
    cli("audit", flags)
    cli("check", ["--data-dir", "labels.csv", "-j", 0])
    write_image(Path("set/images/train/red/new.jpg"), (220, 40, 40))
    cli("audit", flags)
    assert "red/new.jpg" in Path("labels.csv").read_text()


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
