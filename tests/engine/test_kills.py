"""Real processes that are signalled, killed or starved of disk, and then go on."""

import random
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from imgclsmob_tp import Config, train
from imgclsmob_tp.formats.run_folder import RunFolder
from tests.engine.support import assert_same_run, start_sabotaged, stop_at, wait_for_line
from tests.support import finish, metrics, run, wait_until


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_a_run_killed_at_random_moments_ends_bit_identical(kills, tiny, reference, cli):
    common = {"num_gpus": 2, "accum_steps": 2, "batch_size": 2, "num_epochs": 8 * kills, "num_data_workers": 1}
    settings, draws = tiny(**common, checkpoint_minutes=0.0002), random.Random(kills)
    for kill in range(kills):
        moments = [
            f"save:{draws.randint(4, 24)}:SIGKILL",
            f"validation:{draws.randint(1, 8)}:SIGKILL",
            f"step:{draws.randint(1, 20)}:SIGKILL:{draws.uniform(0, 0.05)}",
        ]
        finish(start_sabotaged(settings, moments[kill % 3]), -signal.SIGKILL)
    assert "Continuing at step" in cli("train", settings)
    assert [row["epoch"] for row in metrics(settings["save_dir"])] == list(range(1, 8 * kills + 1))
    assert_same_run(settings["save_dir"], reference(**common))
    assert not list(settings["save_dir"].rglob("*.partial"))


@pytest.mark.parametrize("replaced", range(8))
def test_a_cut_between_any_two_files_of_a_save_loses_nothing(replaced, tiny, monkeypatch, reference):
    common, original, calls = {"num_epochs": 2, "save_interval": 1}, Path.replace, []

    def cut_short(path, target):
        calls.append(target)
        if len(calls) == replaced + 3:
            raise KeyboardInterrupt
        return original(path, target)

    settings = tiny(**common)
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Path, "replace", cut_short)
        train(Config(**settings))
    assert_same_run(train(Config(**settings)).folder, reference(**common))
    assert len(list(settings["save_dir"].glob("checkpoints/epoch-*"))) == 2


@pytest.mark.parametrize(
    ("sabotage", "status", "step"),
    [("step:15:SIGTERM", 143, 15), pytest.param("validation:1:SIGINT", 130, 12, marks=pytest.mark.slow)],
)
def test_a_signal_saves_at_the_next_step(sabotage, status, step, tiny, reference):
    settings = tiny(num_data_workers=1)
    assert "Traceback" not in finish(start_sabotaged(settings, sabotage), status).stderr
    assert RunFolder(settings["save_dir"]).newest_checkpoint().position.step == step
    assert_same_run(train(Config(**settings)).folder, reference())


@pytest.mark.slow
def test_a_signal_before_the_first_step_just_exits(tiny):
    assert finish(start_sabotaged(tiny(), "graph:1:SIGTERM"), 143).stderr == "Stopped by SIGTERM.\n"


def test_a_second_process_is_refused_and_a_second_signal_exits_at_once(tiny, cli):
    settings = tiny(num_data_workers=1)
    process = start_sabotaged(settings, "step:3:HANG")
    wait_for_line(process, "sabotage")
    assert "Another process is training" in cli("train", settings, status=2)
    workers = psutil.Process(process.pid).children()
    for member in (*workers, process):  # as a scheduler does
        member.terminate()
    assert "second signal" in process.stderr.readline() + process.stderr.readline()
    assert not any(map(is_gone, workers))
    process.terminate()
    finish(process, 143, timeout=30)


def test_nothing_outlives_kill_9(tiny):
    process = start_sabotaged(tiny(num_data_workers=2), "step:3:HANG")
    wait_for_line(process, "sabotage")
    workers = psutil.Process(process.pid).children()
    assert len(workers) == 4
    shared = {area.path for worker in workers for area in worker.memory_maps()}
    assert not [path for path in shared if path.startswith(("/dev/shm", "/SYSV"))]
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, workers)), timeout=30)


def test_a_killed_worker_ends_the_run_which_then_resumes(tiny, reference):
    settings = tiny(num_data_workers=1, num_epochs=3)
    process = start_sabotaged(settings, "step:15:SIGSTOP")
    wait_for_line(process, "sabotage")
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    psutil.Process(process.pid).children()[0].kill()
    process.send_signal(signal.SIGCONT)
    errors = finish(process, 1).stderr
    assert "A data worker" in errors
    assert "Traceback" not in errors
    assert_same_run(train(Config(**settings)).folder, reference(num_epochs=3))


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_the_last_good_checkpoint(tiny, small_disk, reference):
    settings = tiny(save_dir=small_disk / "run", log_interval=1)
    process = start_sabotaged(settings, "step:15:SIGSTOP")
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    process.send_signal(signal.SIGCONT)
    errors = finish(process, 1).stderr
    assert "No space left on device: '" in errors
    assert "Make room" in errors
    assert "Traceback" not in errors
    assert RunFolder(settings["save_dir"]).newest_checkpoint().position.step == 12
    (small_disk / "filler").unlink()
    assert_same_run(train(Config(**settings)).folder, reference())


@pytest.mark.slow
def test_a_save_that_fails_halfway_leaves_the_last_good_checkpoint(tiny, reference):
    settings = tiny(log_interval=1)
    train(Config(**settings), callbacks=[stop_at(15)])
    limit = 2000
    errors = run(
        "train", settings, 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    ).stderr
    assert "state-000003.safetensors" in errors
    assert "Traceback" not in errors
    assert_same_run(train(Config(**settings)).folder, reference())
