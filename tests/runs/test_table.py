"""`runs`."""

import csv
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from imgclsmob_tp import Config, RunError, train
from imgclsmob_tp.config.files import read_recorded_settings, read_settings
from imgclsmob_tp.evaluation.reports.plots import epoch_curves
from imgclsmob_tp.formats.run_folder import RunFolder
from tests.engine.support import stop_at
from tests.support import ROOT, metrics


def listed(cli, *arguments):
    printed = cli("runs", [*arguments, "--json", "out.json"])
    return printed, {Path(run["folder"]).name: run for run in json.loads(Path("out.json").read_text())}


def copy_with(source, target, **changes):
    """A run as if it had had those settings."""
    folder = RunFolder(shutil.copytree(source, target))
    folder.write_settings(folder.settings() | changes, {})
    return folder


def test_each_status(tiny, reference, cli):
    shutil.copytree(reference(), "runs/done")
    train(Config(**tiny(save_dir="runs/deep/stopped", lr=0.05)), callbacks=[stop_at(14)])
    with pytest.raises(RunError):
        train(Config(**tiny(save_dir="runs/failed", lr=1e30)))
    for name in ("killed", "busy"):
        Path(shutil.copytree("runs/deep/stopped", f"runs/{name}"), ".holder").write_text("x")
    with RunFolder("runs/busy").locked("x"):
        printed, runs = listed(cli)
    assert {name: run["status"] for name, run in runs.items()} == {
        **dict.fromkeys(("stopped", "killed"), "stopped"),
        **{"done": "finished", "failed": "failed", "busy": "running"},
    }
    assert "diverged" in runs["failed"]["error"]
    assert runs["failed"]["best"] is None
    assert runs["stopped"]["epochs"] == 1
    assert printed.split("\n")[0].split()[:3] == ["folder", "status", "lr"]

    train(Config(**tiny(save_dir="runs/failed", num_epochs=1)), callbacks=[stop_at(1)])
    assert listed(cli)[1]["failed"]["status"] == "stopped"


def test_seeds_are_one_row_with_mean_and_deviation(reference, cli):
    folders = [reference(), reference(seed=2), reference(batch_size=8, num_epochs=8)]
    printed, runs = listed(cli, *folders, "--csv", "out.csv", "--report", "out.html")
    best = [min(reversed(metrics(folder, timed=True)), key=lambda row: row["val_error_top1"]) for folder in folders]
    assert [runs[folder.name]["best"] for folder in folders] == best
    losses = [row["val_loss"] for row in best[:2]]
    assert f"{statistics.mean(losses):.4f} ± {statistics.stdev(losses):.4f}" in printed
    rows = {row["batch_size"]: row for row in csv.DictReader(Path("out.csv").read_text().splitlines())}
    assert (len(rows), rows["4"]["status"], rows["8"]["val_loss_std"]) == (2, "2 finished", "")
    assert float(rows["4"]["val_loss_std"]) == pytest.approx(statistics.stdev(losses))
    assert "seed" not in rows["4"]
    assert Path("out.html").read_text().count("<polyline") == 4 * 3


def test_a_loss_above_the_plot_is_not_drawn_on_its_edge():
    curves = epoch_curves("", [[{"epoch": 1, "train_loss": loss}] for loss in (0.1, 0.2, 2)], "train_loss")
    assert (curves.is_cut_off, curves.y_ticks[-1][1], curves.lines[-1]) == (True, "1", [(1, 2)])


def test_a_run_that_is_half_done_stays_out_of_the_mean(reference, cli):
    copy_with(reference(), "runs/whole")
    cut_short = copy_with(reference(seed=2), "runs/cut")
    cut_short.metrics.write_text(cut_short.metrics.read_text().splitlines(keepends=True)[0])
    printed, runs = listed(cli)
    assert "1 stopped, 1 finished" in printed
    assert f"{runs['whole']['best']['val_loss']:.4f}" in printed
    assert "±" not in printed


def test_a_run_is_not_shown_with_the_default_data_that_it_never_read(reference, colours, cli):
    copy_with(reference(), "runs/folder")
    copy_with(reference(), "runs/parts", data_dir=None, train_data=str(colours / "train"))
    printed, runs = listed(cli)
    assert [runs[name]["settings"]["data_dir"] for name in ("folder", "parts")] == [str(colours), None]
    assert "imagenet" not in printed


def test_odd_folders(reference, cli):
    shutil.copytree(ROOT / "tests/released/1/run", "runs/released")
    shutil.rmtree(copy_with(reference(), "runs/=<b>bare\x1b", best_metric="loss").checkpoints)
    copy_with(reference(), "runs/damaged").config.write_text("lr: [")
    Path("runs/loop").symlink_to(".")
    Path("runs/other").mkdir()
    Path("runs/other/config.yaml").write_text("not: ours")
    printed, runs = listed(cli, "runs", "runs/released", "--report", "out.html")
    assert sorted(runs) == ["=<b>bare\x1b", "released"]
    assert runs["=<b>bare\x1b"]["best"]["val_loss"] == min(row["val_loss"] for row in metrics(reference()))
    assert "Leaving out runs/damaged" in printed
    assert "other" not in printed
    assert "\x1b" not in printed
    assert "<b>bare" not in Path("out.html").read_text()
    assert "There is no folder nowhere" in cli("runs", ["nowhere"], status=2)
    assert "There are no runs" in cli("runs", ["runs/other"])
    assert "would replace one of the inputs" in cli("runs", ["--csv", "runs/released/metrics.jsonl"], status=2)


def test_it_needs_no_tensorflow(reference):
    command = [sys.executable, "-X", "importtime", "-m", "imgclsmob_tp", "runs", reference()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "finished" in done.stdout
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "format_version: 2\nlr: 1e-3\nseed: 010\nresume: null\n",
        "data_dir: a folder\n  with spaces\nlr: 0.1",
        "data_dir: 'two\nlr: lines'",
        "top_k: [1,\n  3]\r\n# a comment\n",
        "\ufeffdata_dir: &x a\nval_data: *x",
    ],
)
def test_the_quick_reader_agrees_with_the_whole_one(text):
    Path("config.yaml").write_text(text)
    assert read_recorded_settings(Path("config.yaml")) == read_settings(Path("config.yaml")) != {}
