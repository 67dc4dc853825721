"""Before TensorFlow opens the port, the hosts meet on it, and learn from which address each of them calls.

A host's name does not tell that: it may have several addresses, or stand behind NAT. So each host calls every other
with a secret, and answers calls with the hash of the secret that it uses for that caller. A call counts once the host
that is listed for its rank has vouched for it in this way. Nothing else is said, and nothing that is heard is run.
"""

from __future__ import annotations

import hashlib
import json
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.hosts import Hosts, slurm_address, split_address
from imgclsmob_tp.training.engine.distributed.port_filter import Address, plain_address

_CONNECT_SECONDS, _ANSWER_SECONDS, _PAUSE_SECONDS = 2, 20, 0.2
_LINE_BYTES, _MOST_CALLERS, _SECRETS_A_RANK = 512, 256, 16
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)


class Meeting(NamedTuple):
    addresses: list[str]  # by rank: the number and port under which this host has reached each
    callers: set[Address]  # those from which the others' packets come


class _Answer(NamedTuple):
    address: Address
    port: int
    secret_hash: str


@contextmanager
def meeting(hosts: Hosts, timeout: float) -> Iterator[Meeting]:
    """Wait for all hosts. This host's port is then free for TensorFlow, and no other of our runs takes it meanwhile."""
    with ExitStack() as reservation:
        with _listening(hosts, reservation) as listener:
            found = _Rendezvous(hosts, listener).wait(timeout)
        yield found


def _listening(hosts: Hosts, reservation: ExitStack) -> socket.socket:
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    for port in hosts.ports(hosts.rank):
        with suppress(OSError), ExitStack() as attempt:
            attempt.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0imgclsmob-tp-port-{port}")
            listener = socket.create_server(("", port), family=family, dualstack_ipv6=family == socket.AF_INET6)
            reservation.push(attempt.pop_all())
            return listener
    raise UserError(f"Cannot listen on the port of {hosts.addresses[hosts.rank]}. Free it, or give --hosts another.")


class _Rendezvous:
    def __init__(self, hosts: Hosts, listener: socket.socket) -> None:
        self._hosts, self._listener = hosts, listener
        self._others = [rank for rank in range(len(hosts.addresses)) if rank != hosts.rank]
        self._job = f"{hosts.job} of {len(hosts.addresses)} hosts"
        self._secrets = {rank: secrets.token_hex(16) for rank in self._others}
        self._calls = {rank: deque[tuple[str, Address]](maxlen=_SECRETS_A_RANK) for rank in self._others}
        self._answers: dict[int, _Answer] = {}
        self._problems: dict[int, str] = {}
        self._slurm_addresses: dict[str, str] = {}
        self._is_over, self._places = threading.Event(), threading.Semaphore(_MOST_CALLERS)

    def wait(self, timeout: float) -> Meeting:
        deadline, answering = time.monotonic() + timeout, threading.Thread(target=self._accept, daemon=True)
        answering.start()
        for rank in self._others:
            threading.Thread(target=self._keep_calling, args=(rank,), daemon=True).start()
        try:
            while absent := [rank for rank in self._others if not self._callers(rank)]:
                if time.monotonic() > deadline:
                    raise RunError(
                        f"No answer from {', '.join(map(self._in_words, absent))} within --peer-timeout {timeout:g} s. "
                        "Start the same command on every host, and open the port between them."
                    )
                time.sleep(0.02)
            callers = {address for rank in self._others for address in self._callers(rank)}
            answers = dict(self._answers)
        finally:
            self._is_over.set()
            answering.join()
        addresses = {
            rank: f"{f'[{own.address}]' if own.address.version == 6 else own.address}:{own.port}"
            for rank, own in answers.items()
        }
        addresses[self._hosts.rank] = f"localhost:{self._listener.getsockname()[1]}"
        return Meeting([addresses[rank] for rank in sorted(addresses)], callers)

    def _callers(self, rank: int) -> list[Address]:
        answer = self._answers.get(rank)
        return [address for own, address in list(self._calls[rank]) if answer and own == answer.secret_hash]

    def _in_words(self, rank: int) -> str:
        problem = "which answers, but does not reach this host" if rank in self._answers else self._problems.get(rank)
        return f"rank {rank} ({self._hosts.addresses[rank]})" + (f", {problem}," if problem else "")

    def _accept(self) -> None:
        self._listener.settimeout(0.05)
        while not self._is_over.is_set():
            with suppress(OSError):
                connection, (caller, *_) = self._listener.accept()
                if self._places.acquire(blocking=False):
                    threading.Thread(target=self._answer, args=(connection, caller), daemon=True).start()
                else:
                    connection.close()

    def _answer(self, connection: socket.socket, caller: str) -> None:
        with connection, suppress(*_UNREADABLE):
            call = _receive(connection)
            rank = call["rank"] if call["job"] == self._job and call["rank"] in self._secrets else None
            own = {"job": self._job, "rank": self._hosts.rank}
            _send(connection, own | ({} if rank is None else {"secret_hash": _hashed(self._secrets[rank])}))
            if (
                rank is not None
                and (heard := (_hashed(call["secret"]), plain_address(caller))) not in self._calls[rank]
            ):
                self._calls[rank].append(heard)
        self._places.release()

    def _keep_calling(self, rank: int) -> None:
        """Also after an answer, since that host may be started anew while the others are awaited."""
        while not self._is_over.is_set():
            for port in self._hosts.ports(rank):
                with suppress(*_UNREADABLE):
                    self._answers[rank] = self._call(rank, port)
                    break
            self._is_over.wait(_PAUSE_SECONDS * (5 if rank in self._answers else 1))

    def _call(self, rank: int, port: int) -> _Answer:
        name, _ = split_address(self._hosts.addresses[rank])
        try:
            connection = socket.create_connection((self._slurm_addresses.get(name, name), port), _CONNECT_SECONDS)
        except socket.gaierror:
            if self._hosts.job and name not in self._slurm_addresses:
                self._slurm_addresses[name] = slurm_address(name)
            self._problems[rank] = "whose name is not known here"
            raise
        with connection:
            _send(connection, {"job": self._job, "rank": self._hosts.rank, "secret": self._secrets[rank]})
            address, answer = plain_address(connection.getpeername()[0]), _receive(connection)
        if (answer["job"], answer["rank"]) != (self._job, rank):
            self._problems[rank] = "where a run with another --rank or list of hosts answers"
            raise ValueError
        return _Answer(address, port, answer["secret_hash"])


def _send(connection: socket.socket, message: dict[str, Any]) -> None:
    connection.sendall(f"{json.dumps(message)}\n".encode())


def _receive(connection: socket.socket) -> Any:
    connection.settimeout(_ANSWER_SECONDS)
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline(_LINE_BYTES))


def _hashed(secret: object) -> str:
    return hashlib.sha256(ascii(secret).encode()).hexdigest()
