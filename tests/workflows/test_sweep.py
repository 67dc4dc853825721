"""`sweep`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from imgclsmob_tp import Config, Interrupted, train
from imgclsmob_tp.tools.sweeps.space import folder_name
from imgclsmob_tp.tools.sweeps.sweep_folder import SweepFolder
from imgclsmob_tp.training.engine.trainer import LaneTrainer
from tests.engine.support import assert_same_run
from tests.support import ROOT, as_flags, distance, finish, overridden, user_environment, weights, write_classes

GRID = ("lr=0.1,0.05", "seed=1,2")


@pytest.fixture
def flags(tiny_settings):
    def make(*over, **changes):
        settings = tiny_settings | {"save_dir": "sweep", "json": "out.json"} | changes
        return [*as_flags(settings), *(part for each in over for part in ("--over", each))]

    return make


@pytest.fixture
def steps(monkeypatch):
    """Grows by one with each training step. A number in its `stop_at` interrupts that step."""

    class Steps(list):
        stop_at = None

    taken, run_step = Steps(), LaneTrainer.run_step

    def counted(trainer):
        taken.append(None)
        if len(taken) == taken.stop_at:
            raise Interrupted(signal.SIGTERM)
        run_step(trainer)

    monkeypatch.setattr(LaneTrainer, "run_step", counted)
    return taken


def result():
    return json.loads(Path("out.json").read_text())


def start_sweep(flags, **variables):
    command = [sys.executable, "-m", "imgclsmob_tp", "sweep", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=user_environment(**variables), **pipes)


def test_a_killed_sweep_ends_as_an_unbroken_one(flags, cli, reference, steps, mlflow_store):
    # A trial has 24 steps, so this is within the third one's second epoch.
    sabotaged = flags(*GRID, tracker="mlflow", model_code=Path(__file__).with_name("kill_once.py"))
    finish(start_sweep(sabotaged, KILL_AT_STEP="66"), -signal.SIGKILL)
    printed = cli("sweep", flags(*GRID, tracker="mlflow"))
    assert len(steps) == 12 + 24
    for lr in (0.1, 0.05):
        for seed in (1, 2):
            assert_same_run(f"sweep/lr-{lr}_seed-{seed}", reference(lr=lr, seed=seed))
    assert "optimistic" in printed
    table = cli("runs", ["sweep"]).splitlines()
    assert [line.count("2 finished") for line in table[2:-1]] == [1, 1]

    tracked = mlflow_store.runs()
    assert sorted(run.info.run_name for run in tracked) == sorted(path.name for path in Path("sweep").glob("lr*"))
    for run in tracked:
        assert run.info.status == "FINISHED"
        assert mlflow_store.steps(run, "train_loss") == mlflow_store.steps(run, "val_loss") == [1, 2]


def test_a_divergence_is_recorded_and_the_winner_can_be_trained(flags, cli, steps):
    sweep = flags(
        "lr=1e30,0.1,0.0001",
        seed=None,
        test_data=write_classes(Path("test"), {"red": 3, "blue": 3}, seed=2),
        final_dir="final",
    )
    printed = cli("sweep", sweep)
    found = result()
    assert [(run["settings"]["lr"], run["status"]) for run in found["runs"]] == [
        *((0.1, "finished"), (0.0001, "finished"), (1e30, "failed"))
    ]
    assert len({run["settings"]["seed"] for run in found["runs"]}) == 1
    assert found["winner"]["values"] == {"lr": 0.1}
    assert found["winner"]["test"] == json.loads(Path("sweep/lr-0.1/test.json").read_text())["top1_error"]
    assert "Its test top-1 error is" in printed
    assert sorted(path.name for path in Path("final").iterdir()) == ["lr-0.0001", "lr-0.1"]

    steps.clear()
    assert "has diverged before" in cli("sweep", sweep)
    assert (len(steps), result()) == (0, found)
    assert "--num-epochs: 2 -> 3" in cli("sweep", overridden(sweep, ["--num-epochs", "3"]), status=2)
    assert_same_run(train(Config.from_file("sweep/winner.yaml", save_dir="again")).folder, "sweep/lr-0.1")


def test_runs_on_data_that_has_changed_are_never_compared_with_new_ones(flags, cli, steps):
    write_classes(Path("photos"), {"red": 8, "blue": 8})
    sweep, steps.stop_at = flags("fold=0,1", data_dir="photos", folds=2, num_epochs=1), 3
    cli("sweep", sweep, 128 + signal.SIGTERM)
    first = weights("sweep/fold-0")
    write_classes(Path("photos"), {"red": 12, "blue": 12})
    steps.clear()
    steps.stop_at = None
    assert "--allow-changes" in cli("sweep", sweep, status=2)
    assert not steps and not Path("sweep/winner.yaml").exists()

    cli("sweep", [*sweep, "--allow-changes"])
    assert len(steps) == 3 + 3
    assert [run["best"]["val_samples"] for run in result()["runs"]] == [12, 12]
    assert distance(weights("sweep/outdated/fold-0.earlier1"), first) == 0


def test_a_worker_leaves_another_one_s_trial_alone(flags, cli):
    with SweepFolder("sweep").claimed("trial-lr-0.1"):
        cli("sweep", flags("lr=0.1,0.2", num_epochs=1))
    assert [path.name for path in Path("sweep").glob("lr*")] == ["lr-0.2"]
    assert result()["winner"] is None


def test_workers_share_a_search(flags, cli, steps):
    search, steps.stop_at = flags("lr=0.01:0.1", trials=2, num_epochs=1, batch_size=24), 2
    cli("sweep", search, 128 + signal.SIGTERM)
    with SweepFolder("sweep").claimed("trial-0"):  # as if that worker were still at it
        assert "Other workers still have 1" in cli("sweep", search)
    assert sorted(run["status"] for run in result()["runs"]) == ["finished", "stopped"]
    assert "The winner is" in cli("sweep", search)
    assert [run["status"] for run in result()["runs"]] == ["finished"] * 2


def test_a_search_goes_on_after_a_kill_within_an_append(flags, cli, steps):
    search, steps.stop_at = flags("lr=0.01:0.1", trials=1, num_epochs=1, batch_size=24), 2
    cli("sweep", search, 128 + signal.SIGTERM)
    with Path("sweep/optuna.log").open("ab") as journal:
        journal.write(b'{"op_code":8,"worker_')
    Path("sweep/optuna.log.lock").symlink_to("sweep/optuna.log")  # as version 0.2.0 left it
    assert "The winner is" in cli("sweep", search)
    assert all(json.loads(line) for line in Path("sweep/optuna.log").read_text().splitlines())


@pytest.mark.slow
def test_a_trial_that_fails_does_not_end_the_rest(flags, cli):
    printed = cli("sweep", flags("batch_size=16,1000,24", num_epochs=1), status=1)
    assert "These trials failed: batch_size=1000" in printed
    assert Path("sweep/batch_size-24/best.safetensors").exists()


@pytest.mark.slow
def test_a_stopped_search_ends_as_an_unbroken_one(flags, cli, steps):
    whole, count = search(flags, cli, "whole"), len(steps)
    steps.clear()
    steps.stop_at = 14
    search(flags, cli, "broken", 128 + signal.SIGTERM)
    assert search(flags, cli, "broken") == whole
    assert len(steps) == count + 1


def search(flags, cli, folder, status=0):
    cli("sweep", flags("lr=0.00001:0.3:log", trials=6, batch_size=16, num_epochs=3, save_dir=folder), status)
    return {Path(run["folder"]).name: (run["status"], run["epochs"]) for run in result()["runs"]}


def test_a_search_prunes_poor_trials(flags, cli):
    whole = search(flags, cli, "whole")
    assert len(whole) == 6
    assert any(status == "stopped" and epochs < 3 for status, epochs in whole.values())
    best = min(run["best"]["val_error_top1"] for run in result()["runs"] if run["status"] == "finished")
    assert result()["winner"]["val"] == best


@pytest.mark.slow
@pytest.mark.parametrize("over", [GRID, ("lr=0.01:0.1:log", "seed=1,2")])
def test_two_workers_share_the_trials(over, flags):
    own = flags(*over, trials=3 if ":" in over[0] else None, num_epochs=20, json=None)
    printed = [finish(worker).stdout for worker in [start_sweep(own), start_sweep(own)]]
    counts = [text.count("Best top-1 error") for text in printed]
    assert min(counts) > 0
    assert sum(counts) == len(list(Path("sweep").glob("*/best.safetensors"))) == (6 if ":" in over[0] else 4)
    assert any("The winner is" in text for text in printed)


@pytest.mark.parametrize(
    ("over", "changes", "message"),
    [
        ((), {}, "nothing to sweep"),
        (("lr",), {}, "needs values"),
        (("lr=0.1,0.10",), {}, "a value twice"),
        (("lr=0.1", "lr=0.2"), {}, "names lr twice"),
        (("lr=0.1,fast",), {}, "--lr must be a number"),
        (("lr=0.1:0.01",), {}, "lower end first"),
        (("wd=0:1:log",), {}, "start above 0"),
        (("lr=0.1:1:5",), {}, "LOW:HIGH:log"),
        (("seed=1:5",), {}, "List its values"),
        (("epochs=1,2",), {}, "Did you mean num_epochs"),
        (("save_dir=a,b",), {}, "does not change what a run learns"),
        (("warmup_epochs=0,5",), {}, "With warmup_epochs=5.0"),
        (("seed=1,2",), {"trials": 3}, "only repeated"),
        (("lr=1,2",), {"hosts": "a:1,b:1", "rank": 0}, "one host"),
        (("lr=1,2",), {"data_dir": "nowhere"}, "nowhere"),
        (("lr=1,2",), {"save_dir": ROOT / "tests/released/1/run"}, "holds a run"),
    ],
)
def test_refusals(over, changes, message, flags, cli):
    assert message in cli("sweep", flags(*over, **changes), status=2)
    assert not list(Path().glob("sweep/*/config.yaml"))


def test_a_search_names_its_extra(flags, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install ".[search]"' in cli("sweep", flags("lr=0.01:0.1"), status=2)


def test_folder_names_are_plain_and_distinct():
    names = [folder_name({"seed": 1, "model": model}) for model in ("../a/b", "..:a:b", "x" * 300, "resnet18.a1")]
    assert len(set(names)) == 4
    assert all("/" not in name and len(name) < 120 for name in names)
    assert names[-1] == "model-resnet18.a1_seed-1"
