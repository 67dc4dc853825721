"""`auto`, on tiny networks in the place of the published ones."""

import csv
import json
import shlex
import shutil
import signal
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import model_zoo
from imgclsmob_tp.tools.auto import task, trials
from imgclsmob_tp.tools.auto.candidates import Candidate, Network, Tuning
from imgclsmob_tp.tools.auto.costs import Costs
from imgclsmob_tp.tools.auto.journal import Trial
from imgclsmob_tp.tools.auto.scores import Score
from imgclsmob_tp.tools.auto.search import Search
from imgclsmob_tp.tools.auto.standings import Standings
from tests.data.writers import put, table
from tests.support import TINY_NETS, distance, finish, metrics, start, wait_until, weights, write_image, write_strips


@pytest.fixture
def networks(monkeypatch):
    """Makes random networks of those names the choices."""

    def choose(*names, missing=()):
        chosen = [Network(name, {"resume": f"{name}.safetensors"}, 1, 1, first_side=16) for name in missing]
        for seed, name in enumerate(names):
            model_zoo.get_model(name, num_classes=0, seed=seed).save(path := Path(f"{seed}.safetensors").absolute())
            chosen.append(Network(f"{name}{seed}", {"resume": str(path)}, 0.002, 0.1, first_side=16))
        monkeypatch.setattr(task, "NETWORKS", chosen)
        monkeypatch.setattr("imgclsmob_tp.tools.auto.proposals._SIDES", (16, 32))

    return choose


@pytest.fixture
def auto(command):
    return lambda **settings: command("auto", **{"resume": None, "save_dir": "run"} | settings)


def write_stripes(count, labels=None):
    """Grey images whose class is the direction of faint stripes, unless `labels` say otherwise."""
    random, rows = np.random.default_rng(0), [("file", "label")]
    for number in range(count):
        wave = 18 * np.sin(2 * np.arange(16) + random.uniform(0, 6))
        pixels = random.normal(random.uniform(70, 180), 12, (16, 16)) + (wave if number % 2 else wave[:, None])
        Path("images").mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"images/{number}.png")
        rows.append((f"images/{number}.png", "ab"[number % 2 if labels is None else labels[number]]))
    return put("all.csv", table(rows))


def run_line(line, cli):
    for each in line.split(" && "):
        _, name, *flags = shlex.split(each)
        cli(name, flags)


def test_a_folder_alone_gives_a_calibrated_run_that_every_command_takes(networks, auto, command, photos, cli):
    networks("plain", "tiny", missing=["gone"])
    result = auto(data_dir=photos, save_dir=None)
    folder, (row,) = Path(result["folder"]), result["leaderboard"]  # without an error, no more is tried
    assert (folder.parent, result["samples"], result["top1_error"], row["error"]) == (Path("runs"), 12, 0, 0)
    assert "gone.safetensors" in result["printed"]
    assert row["megabytes"] == pytest.approx(4e-6 * sum(each.size for each in weights(folder).values()), abs=1e-3)
    assert 0 < row["milliseconds"] < 1000 * row["seconds"] + 50 and result["seconds"] < 60
    assert result.keys() >= command("probe", data_dir=photos).keys()
    scored = command("eval", resume=folder, data_dir=photos)
    assert scored["loss"] == result["loss"] == metrics(folder)[0]["val_loss"]
    assert "calibration" in scored and "<html" in (folder / "report.html").read_text()
    run_line(result["command"], cli)
    assert distance(weights(folder), weights(f"{folder}-again")) == 0

    before = (folder / "best.safetensors").read_bytes()
    assert auto(data_dir=photos, save_dir=None)["leaderboard"] == result["leaderboard"]
    cli("train", {"resume": folder, "num_epochs": 1, "save_dir": "tuned", "num_data_workers": 0})
    command("probe", status=2, data_dir=photos, save_dir=folder)
    auto(status=2, data_dir=photos, save_dir="tuned")
    write_image(photos / "red" / "new.jpg", (220, 40, 40), seed=99)
    auto(status=2, data_dir=photos, save_dir=folder)
    assert (folder / "best.safetensors").read_bytes() == before
    assert not list(folder.glob(".trials"))


def test_a_warning_shows_once_however_many_trials_read_the_data(networks, cli):
    networks("plain", "tiny")
    heading, *rows = Path(write_stripes(40)).read_text().splitlines()
    put("parts.csv", "\n".join([f"{heading},split", *(f"{row},train" for row in rows)]))
    printed = cli("auto", ["--train-data", "parts.csv", "--minutes", 0.1, "-j", 0])
    assert printed.count("--split-column") == 1


def test_it_keeps_the_ends_that_a_crop_would_cut_off(networks, auto):
    networks("plain")
    assert auto(data_dir=write_strips(Path("strips")))["top1_error"] == 0
    assert auto(data_dir="strips", resize_mode="crop", save_dir="cropped", minutes=0.01)["top1_error"] > 0


def test_a_fine_tuning_wins_on_images_that_are_then_never_reported(networks, auto, command, cli):
    networks("tiny")
    result = auto(train_data=write_stripes(700), val_fraction=0.3, input_size=16, resize_mode="whole", seed=1)
    winner, *others = result["leaderboard"]
    probe = next(row for row in others if row["scored_on"] == winner["scored_on"] and "epochs" not in row["name"])
    assert "epochs" in winner["name"] and winner["loss"] < probe["loss"]
    assert result["samples"] == 126  # three fifths of the 210
    scored = command("eval", resume="run", train_data="all.csv")
    assert (scored["samples"], scored["loss"]) == (126, result["loss"])
    assert metrics("run")[-1]["val_samples"] == 126
    run_line(result["command"], cli)
    assert distance(weights("run"), weights("run-again")) == 0


@pytest.mark.slow
def test_under_a_bound_a_large_network_teaches_a_small_one(networks, auto, cli):
    networks("plain", "tiny")
    task.NETWORKS[0] = task.NETWORKS[0]._replace(megabytes=100, work=1)
    settings = {"train_data": write_stripes(700), "val_fraction": 0.3, "input_size": 16, "resize_mode": "whole"}
    result = auto(**settings, max_size=1, seed=1)
    assert any("distilled from plain0" in row["name"] for row in result["leaderboard"])
    assert result["leaderboard"][0]["name"].startswith("tiny1") and result["export"]["megabytes"] <= 1
    run_line(result["command"], cli)
    assert distance(weights("run"), weights("run-again")) == 0 and Path("run-again/model.onnx").exists()


def test_on_labels_that_mean_nothing_the_error_stays_at_chance(networks, auto):
    networks("plain", "tiny", "staged", "residual")
    write_stripes(160, np.random.default_rng(1).integers(0, 2, 160))
    header, *rows = csv.reader(Path("all.csv").read_text().splitlines())
    put("train.csv", table([header, *rows[:100]]))
    results = []
    for name, swap in (("given", {}), ("swapped", {"a": "b", "b": "a"})):
        put("val.csv", table([header, *((file, swap.get(label, label)) for file, label in rows[100:])]))
        results.append(auto(train_data="train.csv", val_data="val.csv", save_dir=name))
    given, swapped = results
    assert len(given["leaderboard"]) >= 6
    assert given["top1_interval"][0] < 0.5 < given["top1_interval"][1]
    # The reported labels have no say in the model, so the two errors are each other's complement.
    assert distance(weights("given"), weights("swapped")) == 0
    assert given["top1_error"] + swapped["top1_error"] == pytest.approx(1)


def test_networks_that_are_too_close_to_call_meet_again_on_more_images(networks, auto, monkeypatch):
    networks("plain", "plain")
    monkeypatch.setattr("imgclsmob_tp.tools.auto.search._SCREENED", 60)
    labels = (np.random.default_rng(1).random(400) < 0.15) ^ (np.arange(400) % 2)  # no network can get these all right
    rows = auto(train_data=write_stripes(400, labels), input_size=16, resize_mode="whole")["leaderboard"]
    assert sorted(row["name"][:6] for row in rows if row["images"] == 180) == ["plain0", "plain1"]
    assert (rows[0]["name"][:6], rows[0]["images"]) == ("plain0", 320)  # it was behind on the first 60


def test_a_network_that_has_lost_on_more_images_does_not_return_at_another_size():
    def trial(network, side, images, loss):
        score = Score(loss - 0.01, None, [(loss - 0.01) / 10] * 10)
        return Trial(Candidate(network, side, "whole", samples=images), images, 1, 1, 1, cross_validated=score)

    early = [trial("a", 160, 500, 0.50), trial("b", 224, 500, 0.52), larger := trial("a", 224, 500, 0.49)]
    later = [trial("a", 160, 1500, 0.44), leader := trial("b", 224, 1500, 0.40)]
    standings = Standings(None, SimpleNamespace(probes=early + later), None, None)
    gap = standings.expected_gap(larger.candidate.design, 1500, leader)
    assert np.exp(gap.mean) == pytest.approx(0.49 / 0.50 * 0.44 / 0.40)


def test_a_fine_tuning_wins_a_close_call_with_its_own_probe_only():
    def trial(losses, side=224, tuning=None):
        score = Score(losses.mean(), None, (losses / len(losses)).tolist())
        return Trial(Candidate("a", side, "whole", tuning=tuning), 1, 1, 1, 1, on_finals=score)

    wins = Standings(None, None, None, SimpleNamespace(work=lambda candidate: candidate.area)).wins_finals
    probe, tuning, uneven = trial(np.ones(100)), Tuning(4, 8, 5, "none", 0), np.resize([0.1, 1.9], 100)
    close, behind = trial(1.02 * uneven, tuning=tuning), trial(1.1 * uneven, tuning=tuning)
    assert wins(close, probe) and not wins(probe, close)
    assert not wins(behind, probe) and not wins(trial(1.02 * uneven, 160, tuning), probe)


def test_chance_is_told_from_a_real_gain():
    random = np.random.default_rng(0)

    def score(losses):
        return Score(losses.mean(), None, (losses / len(losses)).tolist())

    def wins(factor):
        shared = random.exponential(size=100)
        ours, theirs = (score(each * shared * random.uniform(0.5, 1.5, 100)) for each in (factor, 1))
        return (gap := ours.gap_to(theirs)).mean + 2 * gap.error < 0

    assert np.mean([wins(1) for _ in range(400)]) < 0.05
    assert np.mean([wins(0.75) for _ in range(400)]) > 0.95


def test_an_interrupt_keeps_the_best_model_and_the_same_command_goes_on(networks, auto, command, monkeypatch):
    networks("plain", "tiny")
    settings = {"train_data": write_stripes(60, np.random.default_rng(1).integers(0, 2, 60)), "input_size": 16}
    tried, real = [], trials.Trials.probe

    def probe(self, candidate, seconds):
        tried.append(candidate)
        if len(tried) == 2:
            raise KeyboardInterrupt
        return real(self, candidate, seconds)

    monkeypatch.setattr(trials.Trials, "probe", probe)
    auto(status=130, **settings)
    assert command("eval", resume="run", train_data="all.csv")["samples"] == 12
    assert len(auto(**settings, minutes=1e-4)["leaderboard"]) == 1  # the time is spent
    assert len(auto(**settings)["leaderboard"]) == len(tried) - 1 > 1
    assert tried[1] == tried[2] and tried.count(tried[0]) == 1


def test_no_file_breaks_a_bound_and_the_refusal_names_one_that_holds(networks, auto, command, photos):
    networks("plain")
    settings = {"data_dir": photos, "input_size": 16, "output": "small.onnx"}
    refusal = auto(status=2, **settings, max_size=0.001)["printed"]
    assert not Path("small.onnx").exists() and not Path("run/best.safetensors").exists()
    size = float(refusal.rpartition("--max-size ")[2].strip(".\n"))
    result = auto(**settings, max_size=size, max_latency=100)
    assert Path("small.onnx").stat().st_size / 1e6 == result["export"]["megabytes"] <= size
    assert command("eval", resume="small.onnx", data_dir=photos)["loss"] == result["loss"]


@pytest.mark.parametrize(
    ("flags", "key"),
    [({"multi_label": True}, "mean_average_precision"), ({"target": ["red:number", "green"]}, "targets")],
)
def test_it_takes_the_targets_that_probe_takes(flags, key, networks, auto, command, lights):
    networks("plain")
    rows = [line.split(",") for line in (lights / "train.csv").read_text().splitlines()[1:]]
    columns = [
        (lights / file, tags, 3 * ("red" in tags) + at / 64, "green" in tags) for at, (file, tags) in enumerate(rows)
    ]
    put("m.csv", table([("file", "tags", "red", "green"), *columns]))
    flags |= {} if "target" in flags else {"label_column": "tags"}
    result = auto(train_data="m.csv", input_size=16, resize_mode="whole", **flags)
    assert result[key] == command("eval", resume="run", train_data="m.csv")[key]
    if key == "targets":
        assert result[key]["red"]["r2"] > 0.8 and result[key]["red"]["coverage"] > 0.6
    else:
        assert result[key] > 0.95


def test_good_parts_alone_get_probes_model(networks, auto, photos):
    networks("staged")
    shutil.copytree(photos / "red", "parts/good")
    result = auto(data_dir="parts")
    assert len(result["leaderboard"]) == 1 and result["unknown_share"] <= 0.25


@pytest.mark.slow
def test_it_fine_tunes_on_cases_with_a_column_beside_them(networks, auto, command, cli):
    networks("tiny")
    header, *rows = csv.reader(Path(write_stripes(800)).read_text().splitlines())
    patients = [2 * (at // 4) + at % 2 for at in range(len(rows))]
    more = [(*row, f"p{patient}", 20 + patient * 7 % 53) for row, patient in zip(rows, patients, strict=True)]
    data = {"train_data": put("all.csv", table([(*header, "patient", "age"), *more]))}
    inputs = {"pool_groups": True, "input_column": "age", "input_size": 16, "resize_mode": "whole"}
    result = auto(**data, **inputs, val_fraction=0.3, seed=1, format="onnx")
    assert any("epochs" in row["name"] for row in result["leaderboard"])
    assert result["pooled"] and result["samples"] == 72 and result["top1_error"] < 0.2  # three fifths of 120 patients
    assert command("eval", resume="run", **data)["loss"] == pytest.approx(result["loss"], abs=1e-4)
    run_line(result["command"], cli)
    assert distance(weights("run"), weights("run-again")) == 0


def test_it_tries_tiles_where_images_are_large(networks, auto):
    networks("staged")
    for index in range(60):
        pixels = np.random.default_rng(index).normal(128, 6, (96, 96, 3))
        if index % 2:
            top, left = 3 + 7 * index % 80, 3 + 11 * index % 80
            pixels[top : top + 4, left : left + 4] = 255 * (np.indices((4, 4)).sum(0) // 2 % 2)[..., None]
        (folder := Path("walls", ("good", "flawed")[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    assert any("2x2 tiles" in row["name"] for row in auto(data_dir="walls", input_size=16)["leaderboard"])


def test_a_share_of_the_training_images_has_every_class(command, photos):
    for path in sorted((photos / "red").iterdir())[4:]:
        path.unlink()
    result = command("probe", data_dir=photos, train_samples=9)
    assert result["top1_error"] == 0


def test_train_without_a_model_points_to_auto(cli, photos):
    assert "imgclsmob-tp auto" in cli("train", ["--data-dir", photos], status=2)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_search_that_is_stopped_within_a_training_ends_as_an_unbroken_one(number):
    model_zoo.get_model("tiny", num_classes=0, seed=0).save("start.safetensors")
    settings = {"resume": "start.safetensors", "model_code": TINY_NETS, "train_data": write_stripes(1500), "seed": 1}
    settings |= {"input_size": 16, "resize_mode": "whole", "num_data_workers": 0}
    finish(start("auto", settings | {"save_dir": "unbroken"}))
    process = start("auto", settings | {"save_dir": "run"})
    wait_until(lambda: list(Path("run").glob(".trials/*/checkpoints/state-*")))
    process.send_signal(number)
    finish(process, -number if number == signal.SIGKILL else 128 + number)
    assert weights("run", "best")
    finish(start("auto", settings | {"save_dir": "run", "json": "r.json"}))
    assert "epochs" in json.loads(Path("r.json").read_text())["leaderboard"][0]["name"]
    assert distance(weights("run"), weights("unbroken")) == 0


@pytest.mark.parametrize(("epoch_seconds", "screens_first"), [(1, True), (150, False)])
def test_a_fine_tuning_that_is_short_of_time_comes_before_more_screening(
    epoch_seconds, screens_first, networks, auto, monkeypatch
):
    networks("tiny")
    monkeypatch.setattr(Search, "_tuning_may_gain", lambda search: not search._journal.tunings)
    monkeypatch.setattr(Costs, "epoch", lambda *_: epoch_seconds)
    auto(train_data=write_stripes(700), val_fraction=0.3, input_size=16, seed=1, minutes=10)
    tried = [each["candidate"] for each in json.loads(Path("run/auto.json").read_text())["trials"]]
    before = list(takewhile(lambda each: not each["tuning"], tried))
    assert len(before) < len(tried)
    assert any(each["resize_mode"] == "crop" for each in before) == screens_first
