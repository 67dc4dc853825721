"""The manual's batch script under a real Slurm. Only the flags of its training are others."""

import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster.conftest import PACED
from tests.cluster.slurm import Slurm
from tests.engine.support import assert_same_run
from tests.support import ROOT, as_flags

EPOCHS = 30  # of 6 steps


@pytest.fixture(scope="module")
def slurm(network):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        made = Slurm(network, Path(folder))
        yield made
        made.close()


@pytest.fixture(scope="module")
def submit(slurm, tiny_settings):
    (script,) = re.findall(
        r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL
    )

    def submitted(folder, gate):
        settings = tiny_settings | {"model_code": PACED, "num_epochs": EPOCHS, "save_dir": folder / "run"}
        settings["num_data_workers"] = 1  # Slurm's signals reach the workers too
        folder.mkdir(exist_ok=True)
        text, count = re.subn(r"(?<=imgclsmob-tp train ).*", shlex.join(as_flags(settings)), script)
        assert count == 1
        (folder / "job.sh").write_text(text)
        variables = {"GATE": str(gate), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        return slurm.submit(folder / "job.sh", f"--output={folder}/log", **variables)

    return submitted


@pytest.fixture(scope="module")
def unbroken(slurm, submit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "gate").write_text("1000000")
    slurm.wait_for(submit(folder, folder / "gate"), "COMPLETED")
    return folder


def steps_in(folder, words):
    """As each rank has printed them."""
    return [int(step) for step in re.findall(rf"{words} (\d+)", (folder / "log").read_text())]


def test_a_job_trains_on_both_nodes_as_two_towers_would(unbroken, reference):
    assert re.findall(r"Rank (\d) of 2", (unbroken / "log").read_text()) in (["0", "1"], ["1", "0"])
    assert_same_run(unbroken / "run", reference(num_epochs=EPOCHS, num_gpus=2))


def test_each_time_limit_saves_and_requeues(slurm, submit, unbroken, gate, tmp_path):
    gate.slow_from(8)
    job = submit(tmp_path, gate.path)
    for restarts in ("1", "2"):
        gate.wait()
        slurm(f"scontrol update job={job} EndTime=now+200")  # the script asks for its signal 180 s before the end
        slurm.wait_for(job, "PENDING", Restarts=restarts)
        slurm(f"scontrol update job={job} TimeLimit=04:00:00")
        gate.slow_from(0) if restarts == "1" else gate.open()
    slurm.wait_for(job, "COMPLETED")
    saved = steps_in(tmp_path, "Saved step")
    assert len(saved) == 4 and len(set(saved)) == 2 and steps_in(tmp_path, "Continuing at step") == saved
    assert_same_run(tmp_path / "run", unbroken / "run")


def test_scancel_saves_and_does_not_requeue(slurm, submit, unbroken, gate, tmp_path):
    gate.slow_from(8)
    job = submit(tmp_path, gate.path)
    gate.wait()
    slurm(f"scancel {job}")
    slurm.wait_for(job, "CANCELLED", Restarts="0")
    gate.open()
    slurm.wait_for(submit(tmp_path, gate.path), "COMPLETED")
    saved = steps_in(tmp_path, "Saved step")
    assert len(saved) == 2 and saved[0] > 8 and steps_in(tmp_path, "Continuing at step") == saved
    assert_same_run(tmp_path / "run", unbroken / "run")


@pytest.mark.parametrize("node", ["node1", "node2"])  # the first runs the script too
def test_a_job_outlives_a_node_that_dies(node, slurm, submit, unbroken, gate, network, tmp_path):
    gate.slow_from(8)
    job = submit(tmp_path, gate.path)
    gate.wait()
    network.kill_host(node)
    slurm.wait_for(job, "PENDING", "COMPLETING", Restarts="1")
    gate.open()
    slurm.start_node(node)
    slurm.wait_for(job, "COMPLETED", Restarts="1")
    assert steps_in(tmp_path, "Continuing at step") == [6, 6]
    assert_same_run(tmp_path / "run", unbroken / "run")


def test_two_jobs_whose_numbers_give_one_port_share_the_nodes(slurm, submit, unbroken, gate, tmp_path):
    gate.slow_from(8)
    first = submit(tmp_path / "first", gate.path)
    gate.wait()
    slurm.skip_to_job(first + 10_000)
    (tmp_path / "open").write_text("1000000")
    second = submit(tmp_path / "second", tmp_path / "open")
    slurm.wait_for(second, "COMPLETED")
    assert second == first + 10_000 and slurm.job(first)["JobState"] == "RUNNING"
    gate.open()
    slurm.wait_for(first, "COMPLETED")
    for name in ("first", "second"):
        assert_same_run(tmp_path / name / "run", unbroken / "run")
