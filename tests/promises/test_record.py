"""A model knows its own facts, so no later command needs the flags of its training again."""

import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgclsmob_tp
from imgclsmob_tp import Config, audit, calibrate, evaluate, export, predict, probe, train
from imgclsmob_tp.data import held_out
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.splits import split_rule
from imgclsmob_tp.training import plan
from tests.engine.support import assert_same_run, stop_at
from tests.support import COLOURS, ROOT, write_image

QUIET = {"num_data_workers": 0}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Red is sick and blue is well under `diagnosis`. `label` and `file` are other columns, with other contents."""
    root, rows = tmp_path_factory.mktemp("photos"), ["file,scan,diagnosis,label"]
    for index in range(40):
        write_image(root / f"scans/{index}.png", COLOURS[("red", "blue")[index % 2]], index)
        write_image(root / f"masks/{index}.png", seed=100 + index)
        rows.append(
            f"masks/{index}.png,scans/{index}.png,{('sick', 'well')[index % 2]},{('sick', 'well')[index // 2 % 2]}"
        )
    (root / "all.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module", params=[("scan", "diagnosis"), ("2", "3")], ids=["titles", "positions"])
def model(request, photos, trained, tmp_path_factory):
    """A model file away from its run's folder."""
    columns = dict(zip(("image_column", "label_column"), request.param, strict=True))
    folder = tmp_path_factory.mktemp("model")
    probe(Config(resume=trained, train_data=photos / "all.csv", save_dir=folder / "run", **columns, **QUIET))
    return shutil.copy(folder / "run" / "best.safetensors", folder / "model.safetensors")


def test_every_command_reads_the_columns_that_the_model_was_trained_on(model, photos):
    data = {"train_data": photos / "all.csv", **QUIET}
    assert evaluate(Config(resume=model, **data))["top1_error"] == 0
    assert calibrate(Config(resume=model, **data), "calibrated.safetensors")["before"]["top1_error"] == 0
    assert audit(Config(resume=model, **data))["suspects"] == []
    assert probe(Config(resume=model, **data))["top1_error"] == 0
    assert Path(predict(Config(resume=model), photos / "all.csv")[0]["file"]).parent.name == "scans"
    export(Config(resume="calibrated.safetensors"), "onnx", "model.onnx")
    assert evaluate(Config(resume="model.onnx", **data))["top1_error"] == 0
    tuned = train(
        Config(resume=model, **data, val_fraction=0.2, num_epochs=1, batch_size=8, lr=1e-5, freeze="backbone")
    )
    assert tuned.metrics[0]["val_error_top1"] == evaluate(Config(resume=tuned.folder, **data))["top1_error"] == 0


def test_a_flag_beats_the_record(model):
    rows = [(write_image(Path(f"{at}.png"), COLOURS["red"], 50 + at), ("sick", "well")[at % 2]) for at in range(4)]
    Path("new.csv").write_text("file,scan,diagnosis,label\n" + "".join(f"{at},{at},sick,{name}\n" for at, name in rows))
    assert evaluate(Config(resume=model, val_data="new.csv", **QUIET))["top1_error"] == 0
    assert evaluate(Config(resume=model, val_data="new.csv", label_column="label", **QUIET))["top1_error"] == 0.5


def test_data_without_those_columns_is_read_by_the_usual_names(model):
    images = [
        write_image(Path(f"new/{name}/1.png"), COLOURS[colour], 99)
        for name, colour in (("sick", "red"), ("well", "blue"))
    ]
    Path("new.csv").write_text("file,label\n" + "\n".join(f"{path},{path.parent.name}" for path in images))
    for spec in ("new", "new.csv"):
        assert evaluate(Config(resume=model, val_data=spec, **QUIET))["top1_error"] == 0


def test_shards_are_read_by_the_recorded_field_too(model):
    images = [{"bytes": write_image(Path("a.png"), COLOURS[colour], 99).read_bytes()} for colour in ("red", "blue")]
    pq.write_table(pa.table({"image": images, "label": ["well", "sick"], "diagnosis": ["sick", "well"]}), "val.parquet")
    assert evaluate(Config(resume=model, val_data="val.parquet", **QUIET))["top1_error"] == 0


def test_a_column_that_was_found_without_a_flag_is_recorded_too(photos, trained):
    rows = [line.split(",") for line in (photos / "all.csv").read_text().splitlines()[1:]]
    Path("one.csv").write_text("\n".join(["file,diagnosis", *(f"{photos / row[1]},{row[2]}" for row in rows)]))
    folder = probe(Config(resume=trained, train_data="one.csv", **QUIET))["folder"]
    assert evaluate(Config(resume=folder, val_data=photos / "all.csv", image_column="scan", **QUIET))["top1_error"] == 0


@pytest.fixture
def calls(monkeypatch):
    """Counts how often data is read, and how often a split is worked out."""
    counts = {"open": 0, "hold_out": 0}

    def count(name, function):
        def counted(*arguments):
            counts[name] += 1
            return function(*arguments)

        return counted

    monkeypatch.setattr(DataSet, "open", count("open", DataSet.open))
    for module in (split_rule, held_out):
        monkeypatch.setattr(module, "hold_out", count("hold_out", module.hold_out))
    return counts


def test_the_data_is_read_once_for_a_command_and_split_once_for_a_run(tiny, colours, trained, calls):
    data = {"data_dir": colours / "train", **QUIET}
    settings = tiny(**data, val_fraction=0.25)
    train(Config(**settings), callbacks=[stop_at(3)])
    assert calls == {"open": 1, "hold_out": 1}
    folder = train(Config(**settings)).folder
    evaluate(Config(resume=folder, **data))
    calibrate(Config(resume=folder, **data), "calibrated.safetensors")
    assert calls == {"open": 4, "hold_out": 1}
    probe(Config(resume=folder, **data))
    assert calls == {"open": 5, "hold_out": 2}


def test_a_stopped_run_keeps_its_split_and_its_rate_when_the_defaults_change(tiny, colours, monkeypatch):
    unbroken, stopped = (
        tiny(data_dir=colours / "train", val_fraction=0.25, lr=None, batch_size=None) for _ in range(2)
    )
    train(Config(**unbroken))
    train(Config(**stopped), callbacks=[stop_at(3)])
    monkeypatch.setattr(split_rule, "_name_hashes", lambda source: -np.arange(len(source)))
    monkeypatch.setattr(plan, "derived_rate", lambda *_: 1.0)
    monkeypatch.setattr(plan, "default_batch_size", lambda *_: 2)
    assert_same_run(train(Config(**stopped)).folder, unbroken["save_dir"])


def test_a_flag_that_is_dropped_is_a_change(tiny, cli):
    settings = tiny()
    train(Config(**settings, mixup=0.2), callbacks=[stop_at(3)])
    assert "--mixup" in cli("train", settings, status=2)


def test_a_config_goes_no_further_than_a_commands_entry_point():
    package = ROOT / "imgclsmob_tp"
    entry_points = {f"{home.replace('.', '/')}.py" for home in imgclsmob_tp._HOMES.values()}
    entry_points |= {"__init__.py", "apps/serve/serve.py", "apps/label/session.py", "evaluation/prediction/predict.py"}
    callers_of_commands = {"tools/sweeps/trials.py", "tools/doctor/trial_process.py"}
    callers_of_commands |= {"tools/auto/task.py", "tools/auto/trials.py"}
    users = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if re.search(r"^from imgclsmob_tp.* import .*\bConfig\b", path.read_text(), re.MULTILINE)
    }
    assert {name for name in users if not name.startswith(("cli/", "config/"))} <= entry_points | callers_of_commands
