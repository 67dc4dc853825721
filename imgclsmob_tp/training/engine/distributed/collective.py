"""Several hosts, on TensorFlow's collective runtime."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime import gpu_faults
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.hosts import Cluster, Hosts, split_address
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.engine.distributed.port_filter import admit_only, bear_outages
from imgclsmob_tp.training.engine.distributed.rendezvous import Meeting, meeting
from imgclsmob_tp.training.engine.distributed.sums import MESSAGES, collective_sum
from imgclsmob_tp.training.engine.distributed.watchdog import Watchdog, WatchedSession

_CHUNK_BYTES = 32 * 2**20
_FAREWELL_SECONDS = 1.0
_CONNECT_SECONDS, _ANSWER_SECONDS = 2, 10
_PROBES_AT_ONCE = 64
_GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"  # how an HTTP/2 client opens a connection
_GO_ON = "Start the same commands again to go on from the last checkpoint."
_LOST_PEER = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class CollectiveCluster(Cluster):
    """Every message is an all-reduce, in a small session beside the training's."""

    def __init__(self, hosts: Hosts, devices: Devices, timeout: float) -> None:
        self.size, self.rank = len(hosts.addresses), hosts.rank
        self._addresses, self._timeout = hosts.addresses, timeout
        self.devices = devices
        self._config = self.devices.session_config()
        self._config.experimental.collective_group_leader = "/job:host/replica:0/task:0"
        self._config.device_filters.append(f"/job:host/task:{self.rank}")
        log.info("Rank %d of %d is waiting for the other hosts.", self.rank, self.size)
        with meeting(hosts, timeout) as met:
            self._numbers = met.addresses  # the same hosts, by the addresses that have answered
            self._server = self._started_server(met)
        self._sessions: list[WatchedSession] = []
        no_answer = f"A host did not answer within --peer-timeout {self._timeout:g} s. {_GO_ON}"
        self._watchdog = Watchdog(timeout, no_answer, lambda: not self._absent(_answers))
        self._instances: dict[tuple[str, int], int] = {}
        with tf.Graph().as_default(), tf.device("/device:CPU:0"):
            self._instance = tf1.placeholder(tf.int32, ())
            self._inputs = {name: tf1.placeholder(name, (None,)) for name in ("int64", "float64")}
            self._sums = {
                name: collective_sum(values, MESSAGES, self.size, self._instance)
                for name, values in self._inputs.items()
            }
            self._session = self.session()

    def _started_server(self, met: Meeting) -> tf.distribute.Server:
        """It listens as soon as it is made, but runs no call until it is started. Its port is shut in between."""
        _bypass_proxy([split_address(address)[0] for address in met.addresses])
        own, (_, port) = self._addresses[self.rank], split_address(met.addresses[self.rank])
        try:
            server = tf.distribute.Server({"host": met.addresses}, "host", self.rank, config=self._config, start=False)
        except tf.errors.OpError as error:
            if explanation := gpu_faults.explain(error.message):  # the server also opens the cards
                raise RunError(explanation) from None
            raise UserError(f"Cannot listen on the port of {own}. Free it, or give --hosts another.") from None
        try:
            admit_only(port, met.callers)
        except OSError as error:
            raise RunError(
                f"The port of {own} cannot be shut to other machines ({error}), and whoever reached it could run code "
                "as you. Train on one host, or in a container that allows socket filters."
            ) from None
        bear_outages(port, 2 * self._timeout)  # the watchdog comes first
        server.start()
        return server

    def session(self) -> tf1.Session:
        self._sessions.append(WatchedSession(self._server.target, self._config, self._watchdog))
        return self._sessions[-1]

    def gather(self, value: Any) -> list[Any]:
        return [json.loads(data) for data in self.gather_bytes(json.dumps(value).encode())]

    def gather_bytes(self, data: bytes) -> list[bytes]:
        sizes = self.sum([len(data) if rank == self.rank else 0 for rank in range(self.size)])
        ends = [0, *np.cumsum(sizes.astype(int)).tolist()]
        joined = self._merge(bytes(ends[self.rank]) + data + bytes(ends[-1] - ends[self.rank + 1]))
        return [joined[ends[rank] : ends[rank + 1]] for rank in range(self.size)]

    def broadcast(self, data: bytes, source: int) -> bytes:
        size = int(self.sum([len(data) if self.rank == source else 0])[0])
        return self._merge(data if self.rank == source else bytes(size))

    def sum(self, values: list[float]) -> np.ndarray:
        return self._reduce(np.array(values, np.float64))

    def _merge(self, data: bytes) -> bytes:
        """The sum of all hosts' bytes, of which at most one is not zero at each offset."""
        merged = []
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            padded = chunk.ljust(max(8, 1 << (len(chunk) - 1).bit_length()), b"\0")
            merged.append(self._reduce(np.frombuffer(padded, np.int64)).tobytes()[: len(chunk)])
        return b"".join(merged)

    def _reduce(self, values: np.ndarray) -> np.ndarray:
        # TensorFlow remembers each instance and ties it to a shape, so there is one for each shape.
        kind = values.dtype.name
        instance = self._instances.setdefault((kind, len(values)), len(self._instances) + 1)
        return self._session.run(self._sums[kind], {self._inputs[kind]: values, self._instance: instance})

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Wait for the other hosts, and put the loss of one into words."""
        deadline = time.monotonic() + self._timeout
        while absent := self._absent(_answers):
            if time.monotonic() > deadline:
                raise RunError(f"No answer from {absent} within --peer-timeout {self._timeout:g} s. Its log says why.")
            time.sleep(0.1)
        try:
            yield
        except tf.errors.OpError as error:
            log.debug("%s", error)
            absent = self._absent(_is_reachable)
            if any(session.timed_out for session in self._sessions):
                cause = f" This host cannot reach {absent}." if absent else ""
                raise RunError(self._watchdog.complaint + cause) from None
            if not absent and not isinstance(error, _LOST_PEER) and "ollective" not in error.message:
                raise
            raise RunError(f"Lost {absent or 'another host, whose own log says why'}. {_GO_ON}") from None
        finally:
            # The others may still be reading this host's last message, or finding out which host is gone.
            time.sleep(_FAREWELL_SECONDS)

    def _absent(self, is_there: Callable[[str], bool]) -> str:
        """The other hosts that fail that test, in words."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        with ThreadPoolExecutor(_PROBES_AT_ONCE) as threads:
            found = zip(others, threads.map(is_there, [self._numbers[rank] for rank in others]), strict=True)
            return ", ".join(f"rank {rank} ({self._addresses[rank]})" for rank, is_found in found if not is_found)


def _is_reachable(address: str) -> bool:
    with suppress(OSError), socket.create_connection(split_address(address), _CONNECT_SECONDS):
        return True
    return False


def _answers(address: str) -> bool:
    """The kernel accepts a connection even for a frozen process, so the server has to say something."""
    with suppress(OSError), socket.create_connection(split_address(address), _ANSWER_SECONDS) as connection:
        connection.sendall(_GRPC_GREETING)
        return bool(connection.recv(1))
    return False


def _bypass_proxy(names: Sequence[str]) -> None:
    """gRPC would send the hosts' traffic to https_proxy. It reads no_proxy only if no_grpc_proxy is not set."""
    others = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(dict.fromkeys(filter(None, [*names, *others])))  # noqa: SIM112
