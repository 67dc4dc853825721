"""A held-out image is held out, whichever command splits or scores."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.cli import COMMANDS
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.data.splits.units import joined
from tests.data.support import open_parts
from tests.data.writers import put, table
from tests.support import COLOURS, ROOT, metrics, write_classes, write_image

TRAINING = "--model tiny --batch-size 4 --num-epochs 1 --device cpu --save-dir out"
# Each command that scores images, and where its output says how many. `set/val` has 9 new images and 6 copies.
SCORING = {
    "train": (TRAINING, lambda _: metrics("out")[0]["val_samples"]),
    "sweep": (f"{TRAINING} --over lr=0.1 --json r.json", lambda found: found["runs"][0]["best"]["val_samples"]),
    "auto": ("--resume backbone.safetensors --input-size 16 --json r.json", lambda found: found["samples"]),
    "probe": ("--resume backbone.safetensors --json r.json", lambda found: found["samples"]),
    "eval": ("--resume run --json r.json", lambda found: found["samples"]),
    "calibrate": ("--resume run --output c.safetensors --json r.json", lambda found: found["samples"]),
}
# The others give no figure on held-out labels. `audit` has tests of its own below.
NOT_SCORING = {"label", "serve", "runs", "audit", "predict", "export", "check", "pack", "models", "doctor"}


@pytest.fixture(autouse=True)
def backbone():
    model_zoo.get_model("plain", num_classes=0, seed=0).save("backbone.safetensors")


def with_copies(source, folder, count=2):
    """Renamed copies of the first images of each class."""
    for own in source.iterdir():
        for path in sorted(own.iterdir())[:count]:
            put(Path(folder, own.name, f"copy-of-{path.name}"), path.read_bytes())


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def held_out_bytes(**settings):
    parts = open_parts(Config(**settings).data, lazy=False)
    return [{source.read(index) for index in range(len(source))} for source in (parts["train"], parts["val"])]


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - NOT_SCORING))
def test_no_command_scores_a_copy_of_a_training_image(command, colours, trained, cli):
    assert command in SCORING, "Say how the new command is run, or that it scores nothing."
    shutil.copytree(trained, "run")
    shutil.copytree(colours / "train", "set/train")
    with_copies(colours / "train", write_classes(Path("set/val"), dict.fromkeys(COLOURS, 3), seed=1))
    flags, count = SCORING[command]
    assert "6 of the 15 images" in cli(command, [*flags.split(), "--data-dir", "set", "-j", 0])
    found = json.loads(Path("r.json").read_text()) if Path("r.json").exists() else {}
    assert count(found) == 9
    assert command != "eval" or found["trained_on"] == 6


def test_a_run_and_its_eval_agree_on_the_copies(colours, tiny, cli):
    with_copies(colours / "train", shutil.copytree(colours, Path("set")) / "val")
    cli("train", settings := tiny(data_dir="set", num_epochs=1))
    assert "is finished" in cli("train", settings)
    for data in ({"data_dir": "set"}, {"val_data": "set/val"}):
        cli("eval", {"resume": settings["save_dir"], "json": "r.json", "num_data_workers": 0} | data)
        found = json.loads(Path("r.json").read_text())
        assert (found["samples"], found["trained_on"]) == (metrics(settings["save_dir"])[0]["val_samples"], 6)


@pytest.fixture
def copied():
    """40 images with meaningless labels and patients, and three byte copies of each."""
    rows = []
    for number in range(40):
        data = write_image(Path("one.png"), np.random.default_rng(number).integers(0, 256, 3), number).read_bytes()
        for copy in range(4):
            path = put(Path("photos", "ab"[number % 2], f"{copy}-{number}.png"), data)
            rows.append((path, path.parent.name, f"p{number}" if copy else f"q{number}"))
    put("m.csv", table([("file", "label", "patient"), *rows]))


@pytest.mark.parametrize("rule", [{"val_fraction": 0.2}, {"folds": 5, "fold": 3}])
@pytest.mark.parametrize("more", [{}, {"multi_label": True}, {"group_column": "patient"}])
def test_copies_stay_on_one_side_of_every_split(rule, more, copied):
    train, val = held_out_bytes(train_data="m.csv", **rule, **more)
    assert (len(train), len(val), len(train & val)) == (32, 8, 0)


def test_copies_do_not_choose_a_probes_penalty(copied, cli):
    cli("probe", ["--resume", "backbone.safetensors", "--data-dir", "photos", "--json", "r.json", "-j", 0])
    assert json.loads(Path("r.json").read_text())["penalty"] >= 100


def test_chains_of_links_are_followed():
    assert joined([np.array([0, 1, 1, 3, 4, 4, 6])], [(5, 2), (3, 0)]).tolist() == [0, 1, 1, 0, 1, 1, 6]


@pytest.fixture
def textured():
    """Images that an audit tells apart. Every other one has a rescaled copy."""
    for number, (name, colour) in enumerate([*COLOURS.items()] * 10):
        coarse = np.random.default_rng(number).normal(colour, 60, (6, 6, 3)).clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(coarse).resize((96, 96), Image.Resampling.BICUBIC)
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        picture.save(f"photos/{name}/{number}.png")
        if number % 2:
            picture.resize((70, 70)).save(f"photos/{name}/small{number}.jpg", quality=85)


def audit(cli, data, *flags):
    return cli("audit", ["--resume", "backbone.safetensors", "--data-dir", data, "-j", 0, *flags])


def originals(source):
    return {Path(source.key(index)).stem.removeprefix("small") for index in range(len(source))}


def test_the_near_duplicates_of_an_audit_stay_together_wherever_the_data_lies(textured, cli):
    shutil.copytree("photos", "elsewhere/pictures")
    shutil.make_archive("packed", "zip", "photos")
    found = []
    for data, manifest in (("photos", "a.csv"), ("elsewhere/pictures", "lists/b.csv"), ("packed.zip", "c.csv")):
        printed = audit(cli, data, "--csv", manifest)
        assert not any(Path(row["file"]).is_absolute() or "cache" in row["file"] for row in rows_of(manifest))
        root = "packed.zip" if "--image-root packed.zip" in printed else None
        parts = open_parts(Config(train_data=manifest, image_root=root, val_fraction=0.3).data, lazy=False)
        assert not originals(parts["train"]) & originals(parts["val"])
        found.append(originals(parts["val"]))
    assert found[0] == found[1] == found[2]


def test_a_near_duplicate_in_a_given_part_is_not_scored(textured, tiny, cli):
    shutil.move("photos", "train")
    for path in Path("train").glob("*/small*"):
        put(Path("val", *path.parts[1:]), path.read_bytes())
        path.unlink()
    write_classes(Path("val"), dict.fromkeys(COLOURS, 1))
    audit(cli, ".", "--csv", "lists/a.csv")
    cli("train", settings := tiny(data_dir="lists/a.csv", split_column="split", num_epochs=1))
    assert metrics(settings["save_dir"])[0]["val_samples"] <= 3


def test_copies_in_other_groups_do_not_vouch_for_each_other(copied):
    source = open_parts(Config(train_data="m.csv", group_column="patient").data, lazy=False)["train"]
    pairs = list(Folds.of(source).pairs(np.arange(len(source))))
    assert sorted(np.concatenate([held_out for _, held_out in pairs])) == list(range(160))
    for learnt, held_out in pairs:
        assert not {*map(source.read, learnt)} & {*map(source.read, held_out)}
        assert not {*source.groups[learnt]} & {*source.groups[held_out]}


def test_a_student_is_scored_on_nothing_that_its_teacher_or_unlabelled_images_showed_it(colours, trained, tiny, cli):
    write_classes(Path("set/train"), dict.fromkeys(COLOURS, 4), seed=2)
    for seed, part in enumerate(("val", "test"), start=3):
        with_copies(colours / "train", write_classes(Path("set", part), dict.fromkeys(COLOURS, 3), seed), count=1)
        with_copies(Path("set", part), f"more/{part}", count=1)
    write_classes(Path("more/new"), {"red": 4}, seed=9)
    printed = cli("train", settings := tiny(data_dir="set", teacher=trained, unlabelled="more", num_epochs=1))
    assert "6 images of --unlabelled are copies" in printed
    assert "4 images of" in printed
    tested = json.loads((settings["save_dir"] / "test.json").read_text())
    assert (metrics(settings["save_dir"])[0]["val_samples"], tested["samples"], tested["trained_on"]) == (9, 9, 3)
    cli("eval", {"resume": settings["save_dir"], "val_data": "more/new", "json": "r.json", "num_data_workers": 0})
    assert json.loads(Path("r.json").read_text())["trained_on"] == 4


@pytest.mark.parametrize("name", ["split", "given"])
def test_a_run_that_a_release_began_keeps_its_split(name, cli):
    shutil.copytree(ROOT / "tests/released/9365654/copies", ".", dirs_exist_ok=True)
    assert "Continuing at step" in cli("train", ["--resume", name])
    first, second = metrics(name)
    assert first["val_samples"] == second["val_samples"]
    cli("eval", ["--resume", name, "--data-dir", "all.csv" if name == "split" else "set", "--json", "r.json", "-j", 0])
    found = json.loads(Path("r.json").read_text())
    assert 0 < found["samples"] < first["val_samples"]  # the copies that flattered the run are left out now


def test_a_run_that_a_release_began_takes_no_groups_that_are_found_now(cli):
    shutil.copytree(ROOT / "tests/released/9365654/copies", ".", dirs_exist_ok=True)
    header, *lines = Path("all.csv").read_text().splitlines()
    put("all.csv", "\n".join([f"{header},patient", *(f"{line},p{at % 5}" for at, line in enumerate(lines))]))
    assert "Continuing at step" in cli("train", ["--resume", "split"])
    assert "is finished" in cli("train", ["--resume", "split"])
