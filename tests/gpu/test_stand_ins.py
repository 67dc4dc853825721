"""Real processes on the stand-in GPUs. Each costs seconds to start, so most cases share one: see on_stand_ins/."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.test_hosts import free_addresses
from tests.gpu import stand_ins
from tests.gpu.stand_ins import events
from tests.support import ROOT, as_flags, finish, mentions, metrics, run, start, user_environment

CASES = Path(__file__).with_name("on_stand_ins")


def python(*arguments, env):
    environment = user_environment(**env)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_cases_that_share_a_process(marks, on_cards, tmp_path):
    flags = ["-q", "-m", marks, "-p", "no:cacheprovider", "--tb=short", "--basetemp", tmp_path / "cases"]
    summary = finish(python("-m", "pytest", CASES, *flags, env=on_cards), timeout=1800).stdout.splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "method", "ranks"), [("ps", "ring", 0), ("ps", "nccl", 2), ("replicated", "nccl", 4)]
)
def test_two_hosts_of_two_cards(trainer, method, ranks, on_cards, tiny):
    settings = tiny(device="gpu", num_gpus=2, num_epochs=1, trainer=trainer, all_reduce=method, peer_timeout=120)
    flags = as_flags(settings | {"hosts": ",".join(free_addresses(2))})
    hosts = [python("-m", "tests.gpu.garbage", "train", *flags, "--rank", rank, env=on_cards) for rank in (0, 1)]
    try:
        for host in hosts:
            finish(host)
    finally:
        for host in hosts:
            host.kill()
    assert [(row["step"], row["val_samples"]) for row in metrics(settings["save_dir"])] == [(3, 23)]
    assert set(events("events", "context")) == {(0,), (1,)}
    assert sorted(rank for rank, _ in events("events", "all-reduce")) == sorted(3 * [*range(ranks)])


@pytest.mark.slow
def test_hosts_that_would_sum_differently_are_refused(tiny):
    settings = tiny(hosts=",".join(free_addresses(2)), peer_timeout=120)
    hosts = [start("train", settings | {"rank": rank, "all_reduce": way}) for rank, way in enumerate(("ring", "nccl"))]
    for host in hosts:
        assert mentions(finish(host, 2).stderr, "--all-reduce")


@pytest.mark.slow
def test_export_opens_no_card(on_cards, reference):
    for kind in ("savedmodel", "tflite", "onnx"):
        settings = {"resume": reference(), "model_code": ROOT / "tests/tiny_nets.py", "format": kind, "output": kind}
        run("export", settings, env=on_cards)
    assert not Path("events").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "changes", "status", "said"),
    [
        (
            {"STAND_IN_INIT_ERROR": "802"},
            {},
            2,
            "CUDA_ERROR_SYSTEM_NOT_READY. Cards on an NVSwitch need NVIDIA's Fabric",
        ),
        ({"STAND_IN_CUDNN_MINOR": "1"}, {}, 1, "cuDNN 9.1 is too old"),
        ({"STAND_IN_CUDNN_MINOR": "1"}, {"xla": True}, 1, "cuDNN 9.1 is too old"),
        ({"STAND_IN_CAPABILITY": "3"}, {}, 2, "TensorFlow leaves out. TensorFlow says: "),
        ({"STAND_IN_NCCL_FAILS": "1"}, {"trainer": "replicated", "all_reduce": "nccl"}, 1, "--all-reduce ring"),
    ],
    ids=str,
)
def test_a_fault_ends_in_its_cause_and_no_traceback(fault, changes, status, said, on_cards, tiny):
    printed = run("train", tiny(device="gpu", num_gpus=2, **changes), status, env=on_cards | fault).stderr
    assert said in printed.splitlines()[-1]
    assert len(printed.splitlines()) <= 2


@pytest.mark.slow
def test_a_missing_library_is_named(on_cards, tiny, tmp_path):
    folder = stand_ins.build(tmp_path / "packages")
    shutil.rmtree(folder / "nvidia/cusolver")
    printed = run("train", tiny(device="gpu"), 2, env=on_cards | stand_ins.environment(folder)).stderr
    assert mentions(printed, "libcusolver.so.11", 'pip install ".[cuda]"')
