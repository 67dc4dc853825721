"""Fixtures for trackers that stay on this machine."""

import shutil

import pytest


@pytest.fixture(scope="session")
def local_trackers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
            patch.setenv(name, "true")
        for name in ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "WANDB_DIR", "WANDB_PROJECT"):
            patch.delenv(name, raising=False)
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield


class MlflowStore:
    def __init__(self, uri):
        from mlflow import MlflowClient

        self.uri, self.client = uri, MlflowClient(uri)

    def runs(self):
        return self.client.search_runs([each.experiment_id for each in self.client.search_experiments()])

    def steps(self, run, key):
        return sorted(point.step for point in self.client.get_metric_history(run.info.run_id, key))


@pytest.fixture(scope="session")
def empty_mlflow_file(local_trackers, tmp_path_factory):
    """Making the tables takes seconds."""
    path = tmp_path_factory.mktemp("mlflow") / "empty.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        MlflowStore(f"sqlite:///{path}").runs()
    return path


@pytest.fixture
def mlflow_store(empty_mlflow_file, tmp_path, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_mlflow_file, tmp_path / 'store.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return MlflowStore(uri)
