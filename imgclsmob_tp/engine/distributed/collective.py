"""Several hosts, on TensorFlow's collective runtime."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.engine.distributed.watchdog import Watchdog, WatchedSession
from imgclsmob_tp.runtime import gpu_faults
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.hosts import Cluster, Hosts
from imgclsmob_tp.runtime.logs import log

_GROUP_KEY = 2  # gradients have their own
_CHUNK_BYTES = 32 * 2**20
_FAREWELL_SECONDS = 1.0
_ANSWER_SECONDS = 10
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
        try:
            self._server = tf.distribute.Server({"host": list(hosts.addresses)}, "host", self.rank, config=self._config)
        except tf.errors.OpError as error:
            if explanation := gpu_faults.explain(error.message):  # the server also opens the cards
                raise RunError(explanation) from None
            address = hosts.addresses[self.rank]
            raise UserError(f"Cannot listen on the port of {address}. Free it, or give --hosts another.") from None
        self._sessions: list[WatchedSession] = []
        no_answer = f"A host did not answer within --peer-timeout {self._timeout:g} s. {_GO_ON}"
        self._watchdog = Watchdog(timeout, no_answer, self._peers_answer)
        self._instances: dict[tuple[str, int], int] = {}
        with tf.Graph().as_default(), tf.device("/device:CPU:0"):
            self._instance = tf1.placeholder(tf.int32, ())
            self._inputs = {name: tf1.placeholder(name, (None,)) for name in ("int64", "float64")}
            self._sums = {
                name: tf.raw_ops.CollectiveReduceV2(
                    input=values,
                    group_size=self.size,
                    group_key=_GROUP_KEY,
                    instance_key=self._instance,
                    ordering_token=[],
                    merge_op="Add",
                    final_op="Id",
                )
                for name, values in self._inputs.items()
            }
            self._session = self.session()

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
        log.info("Rank %d of %d is waiting for the other hosts.", self.rank, self.size)
        deadline = time.monotonic() + self._timeout
        while absent := self._unreachable():
            if time.monotonic() > deadline:
                raise RunError(
                    f"No answer from {absent} within --peer-timeout {self._timeout:g} s. "
                    "Start the same command on every host, and open the port between them."
                )
            time.sleep(0.2)
        try:
            yield
        except tf.errors.OpError as error:
            log.debug("%s", error)
            if any(session.timed_out for session in self._sessions):
                raise RunError(self._watchdog.complaint) from None
            absent = self._unreachable()
            if not absent and not isinstance(error, _LOST_PEER) and "ollective" not in error.message:
                raise
            raise RunError(f"Lost {absent or 'another host, whose own log says why'}. {_GO_ON}") from None
        finally:
            # The others may still be reading this host's last message, or finding out which host is gone.
            time.sleep(_FAREWELL_SECONDS)

    def _unreachable(self) -> str:
        absent = []
        for rank, address in enumerate(self._addresses):
            try:
                if rank != self.rank:
                    _connect(address, seconds=1).close()
            except OSError:
                absent.append(f"rank {rank} ({address})")
        return ", ".join(absent)

    def _peers_answer(self) -> bool:
        """The kernel accepts a connection even for a frozen process, so each server has to say something."""
        try:
            for address in self._addresses[: self.rank] + self._addresses[self.rank + 1 :]:
                with _connect(address, _ANSWER_SECONDS) as connection:
                    connection.sendall(_GRPC_GREETING)
                    if not connection.recv(1):
                        return False
        except OSError:
            return False
        return True


def _connect(address: str, seconds: float) -> socket.socket:
    name, _, port = address.rpartition(":")
    return socket.create_connection((name.strip("[]"), int(port)), timeout=seconds)
