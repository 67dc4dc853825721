"""What a person sees."""

import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from fcntl import ioctl
from pathlib import Path

import pytest
import tensorflow as tf

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.config.files import read_settings
from imgclsmob_tp.runtime.devices import Devices
from tests.support import ROOT, finish, mentions, metrics, run, start, write_classes


@pytest.mark.parametrize("script", ["train_tf.py", "eval_tf.py"])
def test_help_is_grouped_and_loads_nothing_heavy(script):
    line = [sys.executable, "-X", "importtime", ROOT / script, "--help-all"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0
    assert "\nmodel:\n" in done.stdout
    assert "\nhardware:\n" in done.stdout
    assert not [name for name in ("tensorflow", "cv2", "huggingface_hub") if name in done.stderr]


def test_a_run_prints_plain_lines_and_no_noise(tiny):
    settings = tiny(num_gpus=2, device=None, num_data_workers=None, log_interval=4)
    done = run("train", settings, env={"CUDA_VISIBLE_DEVICES": ""})
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("WARNING: NO GPU IS VISIBLE")
    assert done.stdout.startswith("model ")
    assert "epoch 1/2  step 4/6" in done.stdout
    assert not set(done.stdout) & {"\r", "\033"}
    folder = settings["save_dir"]
    assert "NO GPU IS VISIBLE" in (folder / "train.log").read_text()
    rows = metrics(folder, timed=True)
    assert {"epoch", "step", "lr", "train_loss", "val_error_top5", "val_samples", "images_per_s"} < rows[0].keys()
    (events,) = folder.glob("events.out.tfevents.*")
    points = {
        (value.tag, event.step): value.simple_value
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
    }
    assert points["val_error_top1", 12] == pytest.approx(rows[1]["val_error_top1"])
    assert points["lr", 4] == pytest.approx(0.075)
    assert run("eval", {name: settings[name] for name in ("model_code", "data_dir")} | {"resume": folder}).stderr == ""


def test_a_terminal_gets_a_progress_bar(tiny):
    ours, theirs = pty.openpty()
    ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 30, 100, 0, 0))
    process = start("train", tiny(log_interval=2), stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    finish(process)
    assert b"epoch 1/2:   0%|" in shown
    assert b"step 2/12" not in shown


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data_dir": None}, ["imgclsmob_data/imagenet/train/CLASS/IMAGE.jpg", "--data-dir demo"]),
        ({"model": "resnet_50"}, ["Did you mean resnet50"]),
        ({"model": None}, ["--model resnet50"]),
        ({"num_epoch": 3}, ["Did you mean --num-epochs"]),
        ({"optimizer_name": "adamm"}, ["--optimizer-name", "Did you mean adam"]),
        ({"lr": "nan"}, ["--lr must be a number"]),
        ({"batch_size": 0}, ["--batch-size must be above 0"]),
        ({"batch_size": 2.5}, ["--batch-size must be a whole number"]),
        ({"batch_size": 30, "num_gpus": 2}, ["no steps", "--batch-size"]),
        ({"start_epoch": 2}, ["--start-epoch needs --resume"]),
        ({"resume": "absent.safetensors"}, ["no model file at absent.safetensors"]),
        ({"resume": "."}, ["not a run folder"]),
        ({"resume": "a", "use_pretrained": True}, ["Give one of them"]),
        ({"logging_file_name": "config.yaml"}, ["--logging-file-name"]),
        ({"config": "absent.yaml"}, ["Cannot read absent.yaml"]),
        ({"model_code": "absent.py"}, ["--model-code absent.py"]),
        ({"model": "resnet50", "input_size": 9000, "batch_size": 48}, ["--batch-size 48 needs at least"]),
        ({"save_dir": "/dev/null/run"}, ["--save-dir"]),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(change, expected, tiny, cli):
    printed = cli("train", tiny(**change), status=2)
    assert printed.startswith("error: ")
    assert [part for part in expected if part not in printed] == []
    assert list(Path().iterdir()) == []


def test_one_class_is_refused(tiny, cli, tmp_path):
    data = write_classes(tmp_path / "data", {"only": 9})
    assert mentions(cli("train", tiny(data_dir=data, val_fraction=0.2), status=2), "'only'", "probe")


def test_a_users_own_config_is_never_overwritten(tiny, cli):
    Path("config.yaml").write_text("lr: 0.3  # mine\n")
    assert "would replace it" in cli("train", tiny(config="config.yaml", save_dir="."), status=2)
    assert Path("config.yaml").read_text() == "lr: 0.3  # mine\n"


@pytest.mark.parametrize(
    ("gpus", "settings", "outcome", "said"),
    [
        (0, {}, ("CPU", 1), ""),
        (0, {"num_gpus": 8}, ("CPU", 8), "NO GPU IS VISIBLE"),
        (0, {"num_gpus": 1, "device": "gpu"}, None, "no GPU is visible"),
        (2, {}, ("CPU", 1), "GPU is idle"),
        (2, {"num_gpus": 2}, ("GPU", 2), ""),
        (2, {"device": "gpu"}, ("GPU", 1), ""),
        (2, {"num_gpus": 3}, None, "visible GPUs are 2"),
        (2, {"num_gpus": 3, "device": "cpu"}, ("CPU", 3), ""),
    ],
)
def test_the_choice_of_devices(gpus, settings, outcome, said, monkeypatch, capsys):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind] * gpus)
    config = Config(**settings)
    if outcome is None:
        with pytest.raises(UserError, match=said):
            Devices.choose(config.device, config.num_gpus)
    else:
        assert Devices.choose(config.device, config.num_gpus) == Devices(*outcome)
        warnings = capsys.readouterr().err
        assert said in warnings if said else not warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_config_as_people_save_it(encoding):
    text = "# café\r\nModel: resnet18\r\nnum-epochs:\t010\r\nwd: 1e-4\r\nuse_pretrained: Yes\r\n"
    text += "save_dir: 2026-01-01\r\nlr:\r\n"
    Path("c.yaml").write_bytes(text.encode(encoding))
    expected = {"model": "resnet18", "num_epochs": 10, "wd": 1e-4, "use_pretrained": True, "save_dir": "2026-01-01"}
    assert read_settings(Path("c.yaml")) == expected | {"lr": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: a\nbatchsize: 3", "line 2: there is no setting 'batchsize'. Did you mean batch_size"),
        ("lr: 1\nlr: 2", "line 2: lr is set twice"),
        ("lr: 0,1", "line 1: --lr must be a number"),
        ("lr: [1, 2]", "single value"),
        ("lr: !!python/object/apply:os.getpid []", "single value"),
        ("lr = 1", "one setting a line"),
        ("lr: 'open", "not valid YAML"),
        ("format_version: 5", "Upgrade"),
    ],
)
def test_a_bad_config_names_the_line(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_settings(Path("c.yaml"))
