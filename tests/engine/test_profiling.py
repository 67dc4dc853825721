"""What a run tells of its speed."""

import json
import re
import time
from pathlib import Path

from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.training.engine.trainer import LaneTrainer
from tests.support import metrics


def test_fake_data_reads_none_and_leaves_a_real_run_alone(tiny, cli):
    cli("train", settings := tiny())
    before = {path: path.read_bytes() for path in settings["save_dir"].rglob("*.*")}
    printed = cli("train", settings | {"fake_data": True, "data_dir": "absent", "num_gpus": 2, "accum_steps": 2})
    rate, milliseconds = map(float, re.search(r"([\d.]+) images/s.* is ([\d.]+) ms", printed.replace(",", "")).groups())
    assert 15 < rate * milliseconds / 1000 < 17
    assert {path: path.read_bytes() for path in settings["save_dir"].rglob("*.*")} == before


def test_a_profile_has_three_steps_with_their_ops(tiny, cli):
    settings = tiny(profile=True)
    assert "Conv2D" in cli("train", settings)
    traces = sorted(Path(settings["save_dir"], "profile").iterdir())
    assert [path.name for path in traces] == ["step-4.json", "step-5.json", "step-6.json"]
    assert any("Conv2D" in event["name"] for event in json.loads(traces[0].read_text())["traceEvents"])


def test_waiting_for_data_is_measured_and_advised_on_once(tiny, cli, monkeypatch):
    read, step = TrainingReader.read, LaneTrainer.run_step
    with monkeypatch.context() as patch:
        patch.setattr(TrainingReader, "read", lambda *arguments: time.sleep(0.03) or read(*arguments))
        assert cli("train", starved := tiny(num_epochs=3)).count("waited for data") == 1
    monkeypatch.setattr(LaneTrainer, "run_step", lambda trainer: time.sleep(0.1) or step(trainer))
    cli("train", fed := tiny())
    assert metrics(starved["save_dir"], timed=True)[-1]["data_wait"] > 0.5
    assert metrics(fed["save_dir"], timed=True)[-1]["data_wait"] < 0.3
