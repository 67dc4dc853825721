import shutil

import pytest

from imgclsmob_tp.runtime import cuda
from tests.gpu import stand_ins


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("the stand-in GPUs need gcc")
    if not cuda.is_cuda_build():
        pytest.skip("this TensorFlow was built without CUDA")
    return stand_ins.build(tmp_path_factory.mktemp("stand_ins"))


@pytest.fixture
def on_cards(libraries, tmp_path, monkeypatch):
    """Variables that put a new process on the stand-ins, with its events in the file `events`."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return stand_ins.environment(libraries) | {"STAND_IN_EVENTS": str(tmp_path / "events")}
