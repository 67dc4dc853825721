"""Only the hosts of a job reach its port. Every address here is on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from ipaddress import ip_address

import pytest
import tensorflow as tf

from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.hosts import Hosts, split_address
from imgclsmob_tp.training.engine.distributed import collective, port_filter
from imgclsmob_tp.training.engine.distributed.rendezvous import Meeting, meeting
from tests.engine.test_hosts import free_addresses

PEER, STRANGER = "127.0.0.2", "127.0.0.3"


def connected(address, source):
    return socket.create_connection(split_address(address), 0.5, (source, 0))


def is_served(connection):
    """A server that has taken the connection keeps it open. Its settings may have come before it dropped one."""
    with connection, suppress(ConnectionError):
        connection.sendall(collective._GRPC_GREETING)
        try:
            while connection.recv(4096):
                pass
        except TimeoutError:
            return True
    return False


@pytest.fixture
def start_server(monkeypatch):
    own, other = free_addresses(2)
    monkeypatch.setattr(collective, "meeting", lambda *_: nullcontext(Meeting([own, other], {ip_address(PEER)})))
    monkeypatch.setenv("no_grpc_proxy", "")
    return own, lambda: collective.CollectiveCluster(Hosts((own, other), 0), Devices("CPU", 1), timeout=5)


def test_only_the_jobs_hosts_get_in_also_in_the_moment_before_the_filter(start_server, monkeypatch):
    (own, start), early = start_server, []

    def admit_after_a_stranger(port, addresses):
        early.append(connected(own, STRANGER))
        port_filter.admit_only(port, addresses)

    monkeypatch.setattr(collective, "admit_only", admit_after_a_stranger)
    start()
    assert not is_served(early[0]) and is_served(connected(own, PEER))
    with pytest.raises(TimeoutError):
        connected(own, STRANGER)


def test_no_server_starts_without_the_filter(start_server, monkeypatch):
    monkeypatch.setattr(port_filter, "_SO_ATTACH_FILTER", socket.SO_PRIORITY)  # as a system that ignores it
    monkeypatch.setattr(tf.distribute.Server, "start", lambda _: pytest.fail("the server was started"))
    with pytest.raises(RunError, match=start_server[0]):
        start_server[1]()


def test_a_filter_for_hundreds_of_hosts():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, port = f"127.0.0.1:{server.getsockname()[1]}", server.getsockname()[1]
        peers = [f"127.0.{1 + number // 200}.{1 + number % 200}" for number in range(256)]
        port_filter.admit_only(port, [ip_address(each) for each in (*peers, "fd00::1")])
        for source in (peers[0], peers[-1]):
            connected(address, source).close()
        with pytest.raises(TimeoutError):
            connected(address, "127.0.2.57")


def meet(hosts, timeout=20):
    with meeting(hosts, timeout) as met:
        return met


def test_a_caller_who_only_claims_a_rank_is_not_admitted():
    addresses = tuple(free_addresses(2))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(meet, Hosts(addresses, 0))
        for _ in range(1000):
            with suppress(OSError), connected(addresses[0], STRANGER) as connection:
                connection.sendall(b'{"job": " of 2 hosts", "rank": 1, "secret": "guessed"}\n')
                assert connection.recv(100)
                break
        second = meet(Hosts(addresses, 1))
    assert first.result().callers == second.callers == {ip_address("127.0.0.1")}


def test_two_slurm_jobs_with_one_port_find_their_own_hosts():
    """Here all four processes have the same node, so each gets another of the spare ports."""
    jobs = [
        Hosts(("127.0.0.1:24567", "localhost:24567"), rank, job) for job in ("4567.0", "14567.0") for rank in (0, 1)
    ]
    with ThreadPoolExecutor(4) as threads:
        ports = [tuple(split_address(each)[1] for each in met.addresses) for met in threads.map(meet, jobs)]
    assert ports[0] == ports[1] and ports[2] == ports[3] and len({*ports[0]}) == len({*ports[2]}) == 2


def test_two_hosts_with_one_rank_are_told():
    addresses = tuple(free_addresses(2))
    with ThreadPoolExecutor() as threads:
        threads.submit(meet, Hosts(addresses[::-1], 0), 1)
        with pytest.raises(RunError, match="--rank"):
            meet(Hosts(addresses, 0), 1)
