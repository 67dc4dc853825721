import shutil
from pathlib import Path

import pytest

from imgclsmob_tp.models.exports.formats.timm import write_timm_folder
from model_zoo.trace import trace
from model_zoo.weights import fetch as fetching
from tests.model_zoo.support import INFO


@pytest.fixture(scope="module")
def weights():
    return trace(INFO).initial_weights(0)


@pytest.fixture
def folder(weights):
    write_timm_folder(INFO, weights, Path("saved"))
    return Path("saved")


@pytest.fixture
def hub(folder, monkeypatch):
    """A stand-in for the hub's client, which has the folder as owner/name. Gives the revisions asked for."""
    from huggingface_hub.errors import EntryNotFoundError

    snapshot, revisions = Path(shutil.copytree(folder, "commit")), []

    def download(repository, name, revision):
        revisions.append(revision)
        if repository != "owner/name":
            raise ConnectionError
        if not (snapshot / name).exists():
            raise EntryNotFoundError(name)
        return str(snapshot / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    fetching.hub_file.cache_clear()
    yield revisions
    fetching.hub_file.cache_clear()


@pytest.fixture
def short(colours):
    """Settings for a run of six steps."""
    return {"data_dir": colours, "num_epochs": 2, "batch_size": 16, "seed": 0, "num_data_workers": 0}
