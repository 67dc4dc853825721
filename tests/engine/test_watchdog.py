"""A host that compiles is waited for, and a frozen one is not."""

import socket
import time
from contextlib import nullcontext

import pytest
import tensorflow as tf

from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.hosts import Hosts
from imgclsmob_tp.training.engine.distributed import collective
from imgclsmob_tp.training.engine.distributed.rendezvous import Meeting
from tests.engine.support import start_sabotaged
from tests.engine.test_hosts import free_addresses
from tests.support import finish, start


def test_a_long_wait_is_borne_only_while_a_peer_may_compile_and_answers(monkeypatch):
    monkeypatch.setattr(collective, "_ANSWER_SECONDS", 2)
    own, alive = free_addresses(2)
    monkeypatch.setattr(collective, "meeting", lambda *_: nullcontext(Meeting([own, alive], set())))
    tf.distribute.Server({"host": [alive]}, "host", 0, config=Devices("CPU", 1).session_config())
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        cluster = collective.CollectiveCluster(Hosts((own, alive), 0), Devices("CPU", 1), timeout=5)
        watchdog, now = cluster.session().watchdog, time.monotonic()
        assert [watchdog.is_overdue(now - waited) for waited in (0, 600, 4000)] == [False, False, True]
        watchdog.may_compile = False
        assert watchdog.is_overdue(now - 600)
        watchdog.may_compile, cluster._numbers = True, (own, f"127.0.0.1:{frozen.getsockname()[1]}")
        assert watchdog.is_overdue(now - 600)


@pytest.mark.slow
@pytest.mark.parametrize(("step", "status"), [(1, 0), (3, 1)])
def test_only_a_first_step_may_outlast_the_peer_timeout(step, status, tiny):
    settings = tiny(hosts=",".join(free_addresses(2)), peer_timeout=30, num_epochs=1)
    slow = start_sabotaged(settings | {"rank": 1}, f"step:{step}:HANG:45")
    try:
        errors = finish(start("train", settings | {"rank": 0}), status).stderr
    finally:
        slow.kill()
    assert ("within --peer-timeout 30 s" in errors) == bool(status)
