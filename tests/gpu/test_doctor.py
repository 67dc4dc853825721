"""The doctor. Its trials take a minute, so the quick tests judge a made-up machine."""

import json
import platform
import sys
from pathlib import Path

import pytest

import imgclsmob_tp
from imgclsmob_tp import UserError
from imgclsmob_tp.runtime import cuda, gpu_faults
from imgclsmob_tp.runtime.cuda import Card
from imgclsmob_tp.tools.doctor import doctor as api
from imgclsmob_tp.tools.doctor import speed, trials
from imgclsmob_tp.tools.doctor.facts import Facts
from tests.support import run

RIGHT = {"losses": [2.0, 2.0], "weights": [0.3, -0.4], "statistics": [1.0]}
SMALL = {"model": "resnet10", "input_size": 32, "batch_size": 2, "json": "report.json"}


@pytest.fixture
def run_doctor(cli, colours, monkeypatch):
    """Two cards, on which `fault(cards, settings)` gives a trial's outcome unless that is to be right."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(speed, "_LOADER_SECONDS", 0.01)

    def call(fault, status, capability=8):
        def outcome(cards, settings):
            rate = 1e6 * (1 + settings["xla"] + (settings["precision"] != "fp32")) * settings.get("num_gpus", 1)
            found = fault(cards, settings) if cards else None
            return found or ({"images_per_s": rate} if settings.get("fake_data") else RIGHT)

        facts = Facts("Linux", "", 64, 2**36, 2**26, {}, "12.9", cards=[Card("A100", (capability, 0), 2**35)] * 2)
        monkeypatch.setattr(api, "gather_facts", lambda: facts)
        monkeypatch.setattr(
            trials.Trials, "_run_series", lambda _, series: [outcome(series.cards, each) for each in series.trials]
        )
        printed = cli("doctor", SMALL | {"data_dir": colours, "num_data_workers": 0}, status)
        return json.loads(Path("report.json").read_text()), printed

    return call


@pytest.mark.parametrize(("capability", "half", "checks"), [(7, "fp16", 11), (9, "bf16", 15)])
def test_a_sound_machine_gets_its_flags(capability, half, checks, run_doctor):
    report, printed = run_doctor(lambda *_: None, 0, capability)
    assert [each["status"] for each in report["checks"]] == ["ok"] * checks
    assert f"Train with: --device gpu --num-gpus 2 --precision {half} --xla\n" in printed
    for said in ("--all-reduce nccl", "--shm-size", "6,000,000 images/s, and will wait for the loader"):
        assert said in printed


@pytest.mark.parametrize(
    ("rates", "flags"),
    [
        ((5e6, 4e6, 4e6), "--num-gpus 2 --precision"),
        ((4e6, 5e6, 4e6), "--num-gpus 2 --trainer replicated --precision"),
        ((4e6, 4e6, 5e6), "--num-gpus 2 --trainer replicated --all-reduce nccl --precision"),
        ((1e6, 1e6, 1e6), "--num-gpus 1 --precision"),
    ],
)
def test_the_fastest_way_to_sum_is_advised(rates, flags, run_doctor):
    def timed(cards, settings):
        if settings.get("fake_data") and len(cards) == 2:
            assert (settings["device"], settings["precision"], settings["xla"]) == ("gpu", "bf16", True)
            return {"images_per_s": rates[(settings["trainer"] != "ps") + ("all_reduce" in settings)]}
        return None

    report, printed = run_doctor(timed, 0)
    assert flags in report["flags"]
    assert [each["images_per_s"] for each in report["model"]] == [1e6, 3e6, *rates]
    assert "2 GPUs, replicated trainer, NCCL" in printed


@pytest.mark.parametrize("weights", [[0.3, -0.39], [0.3, float("nan")], [0, 0]], ids=str)
def test_one_wrong_card_is_named(weights, run_doctor):
    def fault(cards, settings):
        return RIGHT | {"weights": weights} if cards == ["1"] and settings["precision"] == "fp32" else None

    report, printed = run_doctor(fault, 1)
    assert report["faults"] == ["GPU 1, fp32: wrong", "GPU 1, fp32 under XLA: wrong"]
    assert (report["ok"], report["flags"], report["model"]) == (False, None, [])
    assert "leave GPU 1 out of CUDA_VISIBLE_DEVICES" in printed


@pytest.mark.parametrize(
    ("broken", "outcome", "status", "flags"),
    [
        (("xla", True), {"error": "No ptxas."}, 1, "--num-gpus 2 --precision bf16 --no-xla"),
        (("trainer", "ps"), RIGHT | {"weights": [0.15, -0.2]}, 1, "--num-gpus 2 --trainer replicated --precision"),
        (("all_reduce", "nccl"), {"error": "NCCL failed."}, 0, "--num-gpus 2 --precision bf16 --xla"),
        (("all_reduce", "nccl"), RIGHT | {"losses": [None, 2]}, 1, "--num-gpus 2 --precision bf16 --xla"),
    ],
)
def test_the_flags_go_around_what_is_broken(broken, outcome, status, flags, run_doctor):
    report, printed = run_doctor(lambda _, settings: outcome if broken in settings.items() else None, status)
    assert flags in report["flags"]
    assert outcome.get("error", "WRONG") in printed


@pytest.mark.parametrize(
    ("script", "said"), [("kill -SEGV $$", "killed by SIGSEGV"), ("exec sleep 60", "had not ended after 0.5 s")]
)
def test_a_trial_that_crashes_or_hangs_leaves_the_earlier_ones(script, said, tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\necho {{}} > 0.json\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(trials, "MOST_SECONDS", 0.5)
    ((first, second),) = trials.Trials().run([trials.Series([], [{}, {}])])
    assert first == {}
    assert said in second["error"]


@pytest.mark.parametrize(("compiles_ptx", "pauses"), [(False, (0.7, 0.7, 0.7)), (True, (2, 0, 0))])
def test_each_trial_has_its_own_time_and_a_new_card_more(compiles_ptx, pauses, tmp_path, monkeypatch):
    lines = [f"sleep {pause}; echo {{}} > {number}.json" for number, pause in enumerate(pauses)]
    (python := tmp_path / "python").write_text("\n".join(["#!/bin/sh", *lines]))
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(trials, "MOST_SECONDS", 1.8)
    assert trials.Trials(compiles_ptx).run([trials.Series(["0"], [{}] * 3)]) == [[{}] * 3]


def test_the_remedy_on_arm_is_not_the_extra_that_cannot_help(monkeypatch):
    monkeypatch.setattr(cuda, "cards", lambda: [Card("GH200", (9, 0), 2**36)])
    monkeypatch.setattr(cuda, "is_cuda_build", lambda: False)
    for processor, is_advised in (("x86_64", True), ("aarch64", False)):
        monkeypatch.setattr(platform, "machine", lambda processor=processor: processor)
        assert ("pip install" in gpu_faults.why_no_gpu()) == is_advised
    assert "aarch64) has no CUDA" in gpu_faults.why_no_gpu()


@pytest.mark.parametrize("flags", [["--model", "resnet5O"], ["--data-dir", "nowhere"], ["--batch-size", "0"]], ids=str)
def test_bad_flags_are_refused_before_any_trial(flags, cli):
    assert "Comparing" not in cli("doctor", flags, 2)


@pytest.mark.slow
def test_without_a_gpu():
    assert "Train with: --device cpu" in run("doctor", SMALL, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    report = json.loads(Path("report.json").read_text())
    assert [each["status"] for each in report["checks"]] == ["ok"] * 7
    assert report["model"][0]["images_per_s"] > 0 < report["loader"]["images_per_s"]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_stand_ins_fail_every_check(on_cards):
    print(run("doctor", SMALL, 1, timeout=1200, env=on_cards | {"STAND_IN_CARDS": "2"}).stdout)
    report = json.loads(Path("report.json").read_text())
    assert [card["name"] for card in report["machine"]["cards"]] == ["Stand-in A100"] * 2
    assert [each["status"] for each in report["checks"]] == ["wrong"] * 15


@pytest.mark.parametrize(("system", "remedy"), [("Windows", "WSL 2"), ("Darwin", "Linux container")])
def test_other_systems_are_told_at_once_that_linux_is_needed(system, remedy, cli, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    assert remedy in cli("train", ["--data-dir", "demo"], 2)
    with pytest.raises(UserError, match="needs Linux"):
        _ = imgclsmob_tp.train
