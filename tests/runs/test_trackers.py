"""`--tracker`, against real MLflow on a local store and W&B in its offline mode."""

import json
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from imgclsmob_tp import Config, RunError, train
from imgclsmob_tp.training.trackers import tracking
from tests.engine.support import EachStep, assert_same_run, stop_at
from tests.support import finish, metrics, start, wait_until, write_classes


def test_mlflow_continues_a_resumed_run(tiny, mlflow_store):
    folder = train(
        Config(**tiny(tracker="mlflow", test_data=write_classes(Path("test"), {"red": 3, "blue": 3}, seed=2))),
        callbacks=[stop_at(14)],
    ).folder
    (run,) = mlflow_store.runs()
    assert (run.info.status, mlflow_store.steps(run, "train_loss")) == ("KILLED", [1])

    def awaits_the_second_epoch(trainer):
        if trainer.global_step == 30:
            wait_until(lambda: mlflow_store.steps(run, "train_loss") == [1, 2], 30)

    again = Config(resume=folder, model_code=tiny()["model_code"], num_epochs=3, allow_changes=True)
    train(again, callbacks=[EachStep(awaits_the_second_epoch)])
    train(again)
    (run,) = mlflow_store.runs()
    history = mlflow_store.client.get_metric_history(run.info.run_id, "val_loss")
    assert sorted((point.step, point.value) for point in history) == [
        (row["epoch"], row["val_loss"]) for row in metrics(folder)
    ]
    assert (run.info.status, run.data.params["lr"], run.data.tags["changed.num_epochs"]) == ("FINISHED", "0.1", "3")
    assert run.data.metrics["best_val_error_top1"] == min(row["val_error_top1"] for row in metrics(folder))
    assert run.data.metrics["test_top1_error"] == json.loads((folder / "test.json").read_text())["top1_error"]
    model = mlflow_store.client.download_artifacts(run.info.run_id, "best.safetensors")
    assert Path(model).read_bytes() == (folder / "best.safetensors").read_bytes()


def test_a_divergence_is_a_failed_run(tiny, mlflow_store):
    with pytest.raises(RunError):
        train(Config(**tiny(tracker="mlflow", lr=1e30)))
    assert [run.info.status for run in mlflow_store.runs()] == ["FAILED"]


@pytest.mark.parametrize("answer", ["refusal", pytest.param("silence", marks=pytest.mark.slow)])
def test_a_tracker_that_is_down_stops_nothing(answer, tiny, reference, cli, mlflow_store, monkeypatch):
    monkeypatch.setattr(tracking, "_LAST_SECONDS", 0.5)
    settings = tiny(tracker="mlflow")
    with socket.socket() as server, monkeypatch.context() as patch:
        server.bind(("127.0.0.1", 0))
        if answer == "silence":
            server.listen()
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert "does not have all of this run" in cli("train", settings)
    assert_same_run(settings["save_dir"], reference())
    monkeypatch.setattr(tracking, "_LAST_SECONDS", 60)
    assert "WARNING" not in cli("train", settings)
    (run,) = mlflow_store.runs()
    assert mlflow_store.steps(run, "train_loss") == [1, 2]


@pytest.mark.slow
def test_only_the_first_host_logs(tiny, mlflow_store):
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        hosts = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    for host in [start("train", tiny(tracker="mlflow", hosts=hosts, rank=rank)) for rank in (0, 1)]:
        finish(host)
    (run,) = mlflow_store.runs()
    assert (run.info.run_name, mlflow_store.steps(run, "train_loss")) == ("run0", [1, 2])


def wandb_records(folder):
    """An offline run is a LevelDB log, in blocks of 32 KiB, whose first block starts with a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, at, pending = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 2**15 in range(1, 7):
                at += -at % 2**15
            size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
            pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # whole, or the last part
                yield Record.FromString(pending)
                pending = b""


def test_wandb_continues_a_resumed_run(tiny, local_trackers):
    config = Config(**tiny(tracker="wandb"))
    train(config, callbacks=[stop_at(14)])
    folder = train(config).folder
    records = list(wandb_records(folder))
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    history = [values(record.history.item) for record in records if record.HasField("history")]
    assert [(row["_step"], row["val_loss"]) for row in history] == [
        (row["epoch"], row["val_loss"]) for row in metrics(folder)
    ]
    assert values(item for record in records for item in record.config.update)["lr"] == 0.1
    assert "best_val_error_top1" in values(item for record in records for item in record.summary.update)
    files = {entry.path for record in records for entry in record.artifact.manifest.contents}
    assert files == {"best.safetensors", "config.yaml"}


def test_wandb_logs_beside_a_notebooks_open_run(tiny, local_trackers, cli, monkeypatch):
    """The tracker is told that W&B is online, while both runs stay offline."""
    import wandb

    with wandb.init() as own:
        online = SimpleNamespace(settings=SimpleNamespace(mode="online", project=None))
        monkeypatch.setattr(wandb, "setup", lambda: online)
        settings = tiny(tracker="wandb", num_epochs=1)
        assert "--tracker wandb" not in cli("train", settings)
        assert wandb.run is own
    assert sum(record.HasField("history") for record in wandb_records(settings["save_dir"])) == 1


def test_a_missing_tracker_is_named_before_training(tiny, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert 'pip install ".[wandb]"' in cli("train", tiny(tracker="wandb"), status=2)


@pytest.mark.parametrize(
    "spec", ["pipe:curl -H secret x", "https://me:secret@host/a.tar", "https://host/a.tar?token=secret&b=1"]
)
def test_tokens_in_data_specs_are_not_sent(spec):
    assert "secret" not in tracking._SECRETS.sub("...", spec)


def test_a_config_with_a_token_is_not_uploaded(tiny, mlflow_store):
    data = write_classes(Path("data?token=secret"), {"red": 4, "blue": 4})
    train(Config(**tiny(tracker="mlflow", val_data=data, num_epochs=1)))
    (run,) = mlflow_store.runs()
    assert "secret" not in str(run.data.params)
    assert [each.path for each in mlflow_store.client.list_artifacts(run.info.run_id)] == ["best.safetensors"]
