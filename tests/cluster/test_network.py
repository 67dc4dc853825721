"""Four hosts on a network that fails. The same commands then finish the run, to the weights of an unbroken one."""

import subprocess
import sys
import time

import pytest

from tests.cluster.conftest import PACED
from tests.engine.support import assert_same_run
from tests.support import command_line, finish, user_environment

HOSTS = {"a": "10.77.0.1", "b": "10.77.0.2", "c": "10.77.0.3", "d": "10.77.0.4"}
TIMEOUT, SLACK = 60, 20  # --peer-timeout, and what a host may need beyond it to end
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], 2222), 2)"


class Job:
    def __init__(self, network, settings, gate):
        self._network, self._gate, self._started = network, gate, []
        self.settings = settings | {"model_code": PACED, "batch_size": 1, "num_epochs": 20, "peer_timeout": TIMEOUT}
        self.settings |= {"model": "plain", "lr": 1e-3}  # BatchNorm cannot learn from one image at a time
        self.folder = settings["save_dir"]

    def start(self, hosts=HOSTS):
        listed = ",".join(f"[{each}]:2222" if ":" in each else f"{each}:2222" for each in hosts.values())
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        for rank, name in enumerate(hosts):
            command = [*self._network.on(name), *command_line("train", self.settings | {"hosts": listed, "rank": rank})]
            self._started.append(subprocess.Popen(command, env=user_environment(GATE=str(self._gate)), **pipes))
        return self._started[-len(hosts) :]

    def close(self):
        for process in self._started:
            process.kill()


@pytest.fixture(scope="module")
def hosts(network):
    for number, (name, address) in enumerate(HOSTS.items(), 1):
        network.add_host(name, address, f"fd77::{number}")
    network.add_host("stranger", "10.77.0.99", "fd77::99")
    return network


@pytest.fixture(scope="module")
def unbroken(hosts, tiny_settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "gate").write_text("1000000")
    for host in Job(hosts, tiny_settings | {"save_dir": folder / "run"}, folder / "gate").start():
        assert finish(host).stderr == ""
    return folder / "run"


@pytest.fixture
def job(hosts, unbroken, tiny, gate):
    gate.slow_from(30)
    yield (made := Job(hosts, tiny(), gate.path))
    made.close()
    for number, (name, address) in enumerate(HOSTS.items(), 1):
        hosts.set_addresses(name, address, f"fd77::{number}")
        hosts.sh(name, "nft flush ruleset")


def assert_all_give_up(processes):
    since = time.monotonic()
    for host in processes:
        errors = finish(host, 1, timeout=TIMEOUT + SLACK).stderr
        assert errors.count("error: ") == 1 and "Traceback" not in errors
    assert time.monotonic() - since < TIMEOUT + SLACK


def assert_finishes(processes, job, unbroken, is_resumed):
    for host in processes:
        assert ("Continuing at step 24" in finish(host).stdout) == is_resumed
    assert_same_run(job.folder, unbroken)


def partition(hosts):
    for name in "ab":
        hosts.drop(name, "ip saddr { 10.77.0.3, 10.77.0.4 }")
    for name in "cd":
        hosts.drop(name, "ip saddr { 10.77.0.1, 10.77.0.2 }")


def test_a_partition_that_heals_costs_only_time(job, gate, hosts, unbroken):
    job.settings["peer_timeout"] = None  # the default
    processes = job.start()
    gate.wait()
    partition(hosts)
    gate.open()
    time.sleep(23)  # beyond gRPC's own limit of 20 s
    assert sum(map(hosts.heal, HOSTS)) > 0
    assert_finishes(processes, job, unbroken, is_resumed=False)


def test_a_partition_that_lasts_ends_every_host(job, gate, hosts, unbroken):
    processes = job.start()
    gate.wait()
    partition(hosts)
    assert_all_give_up(processes)
    assert sum(map(hosts.heal, HOSTS)) > 0
    gate.open()
    assert_finishes(job.start(), job, unbroken, is_resumed=True)


def test_lost_packets_change_nothing(job, gate, hosts, unbroken):
    gate.open()
    for name in HOSTS:
        hosts.drop(name, "numgen random mod 100 < 2")
    assert_finishes(job.start(), job, unbroken, is_resumed=False)
    assert sum(map(hosts.heal, HOSTS)) > 100


def test_a_host_vanishes_and_returns_under_another_address(job, gate, hosts, unbroken):
    *others, gone = job.start()
    gate.wait()
    hosts.set_addresses("d")
    gone.kill()
    assert_all_give_up(others)
    # It now has two addresses, and calls from the one that is not listed.
    hosts.set_addresses("d", "10.77.0.40", "10.77.0.41")
    gate.open()
    assert_finishes(job.start(HOSTS | {"d": "10.77.0.41"}), job, unbroken, is_resumed=True)


@pytest.mark.parametrize("version", [4, 6])
def test_no_other_machine_reaches_the_port(version, job, gate, hosts):
    listed = {"a": HOSTS["a"], "b": HOSTS["b"]} if version == 4 else {"a": "fd77::1", "b": "fd77::2"}
    processes = job.start(listed)
    gate.wait()
    hosts.sh("b", [sys.executable, "-c", CONNECT, listed["a"]])
    for address in (HOSTS["a"], "fd77::1"):
        with pytest.raises(AssertionError, match="timed out"):
            hosts.sh("stranger", [sys.executable, "-c", CONNECT, address])
    processes[1].terminate()
    for host in processes:
        finish(host, 143)
