"""These tests need root, and make hosts of their own. `make test-cluster` runs them."""

from pathlib import Path

import pytest

from tests.cluster.network import Network
from tests.support import wait_until

PACED = Path(__file__).with_name("paced.py")


@pytest.fixture(scope="module")
def network():
    made = Network()
    yield made
    made.close()


class Gate:
    """Slows the runs that load paced.py down, from some step on."""

    def __init__(self, path):
        self.path, self._reached = path, path.with_suffix(".reached")
        self.open()

    def slow_from(self, step):
        self._reached.unlink(missing_ok=True)
        self.path.write_text(str(step))

    def open(self):
        self.slow_from(10**9)

    def wait(self, timeout=400):
        wait_until(self._reached.exists, timeout)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
