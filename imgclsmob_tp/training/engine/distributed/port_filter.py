"""Shutting a server's port to all but some addresses. Whoever reaches TensorFlow's server can run code in it.

TensorFlow has no option for this, and a firewall needs root. But any process may give its own socket a packet filter.
"""

from __future__ import annotations

import ctypes
import socket
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

import psutil

Address = IPv4Address | IPv6Address

_SO_ATTACH_FILTER = 26
# Instructions of the classic BPF, and where a packet's IP header is (linux/filter.h).
_LOAD_WORD, _LOAD_BYTE, _SHIFT_RIGHT, _JUMP, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x30, 0x74, 0x05, 0x15, 0x06
_IP_HEADER = 2**32 - 0x100000
_SOURCE_OFFSETS = {4: 12, 6: 8}  # by IP version
_ADMIT, _DROP = (_RETURN, 0, 0, 2**32 - 1), (_RETURN, 0, 0, 0)
_OWN = (ip_address("127.0.0.1"), ip_address("::1"))
_OUTSIDER = "127.255.255.254"  # on every machine, and no host's address
_OUTSIDER_SECONDS, _DROPPING_SECONDS = 0.1, 10


def plain_address(text: str) -> Address:
    """A dual-stack socket gives an IPv4 peer as ::ffff:A.B.C.D, while its packets have the short form."""
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def admit_only(port: int, addresses: Collection[Address]) -> None:
    """Filter this process's listening sockets on that port, and drop those who came in before. Raises OSError."""
    admitted = {*_OWN, *addresses}
    instructions = _program(admitted)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    listeners = [own for own in _sockets_on(port) if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)]
    if not listeners:
        raise OSError("its socket cannot be found")
    for listener in listeners:
        with listener:
            described = struct.pack("HP", len(instructions), ctypes.addressof(program))
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)
            listener.setblocking(False)
            with suppress(BlockingIOError):
                while True:  # a host of the job that was waiting here connects again
                    listener.accept()[0].close()
    # Some sandboxes take the option and ignore it.
    with suppress(TimeoutError), socket.create_connection(("127.0.0.1", port), _OUTSIDER_SECONDS, (_OUTSIDER, 0)):
        raise OSError("this system ignores socket filters")
    deadline = time.monotonic() + _DROPPING_SECONDS
    while _shut_others(port, admitted):
        if time.monotonic() > deadline:
            raise OSError("a connection from elsewhere cannot be closed")
        time.sleep(0.01)


def bear_outages(port: int, seconds: float) -> None:
    """gRPC gives its connections up after 20 s without an acknowledgement. They take that limit from the listener."""
    for own in _sockets_on(port):
        with own:
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(min(1000 * seconds, 2**31 - 1)))


def _program(admitted: Collection[Address]) -> list[tuple[int, int, int, int]]:
    """Each instruction is an operation, how far to jump if its test holds and if not, and a constant."""
    tests: dict[int, list[tuple[int, int, int, int]]] = {4: [], 6: []}
    for address in admitted:
        words = struct.unpack(f"!{len(address.packed) // 4}I", address.packed)
        for index, word in enumerate(words):
            to_next_address = 2 * (len(words) - index) - 1
            tests[address.version] += [
                (_LOAD_WORD, 0, 0, _IP_HEADER + _SOURCE_OFFSETS[address.version] + 4 * index),
                (_JUMP_IF_EQUAL, 0, to_next_address, word),
            ]
        tests[address.version].append(_ADMIT)
    version = [(_LOAD_BYTE, 0, 0, _IP_HEADER), (_SHIFT_RIGHT, 0, 0, 4)]
    branch = [(_JUMP_IF_EQUAL, 1, 0, 4), (_JUMP, 0, 0, len(tests[4]) + 1)]
    return [*version, *branch, *tests[4], _DROP, *tests[6], _DROP]


def _shut_others(port: int, admitted: Collection[Address]) -> bool:
    """Whether there were any. They stay in the list until the server has closed them, and forgotten their calls."""
    found = False
    for own in _sockets_on(port):
        with own, suppress(OSError):
            if plain_address(own.getpeername()[0]) not in admitted:
                own.shutdown(socket.SHUT_RDWR)
                found = True
    return found


def _sockets_on(port: int) -> Iterator[socket.socket]:
    """A copy of each of this process's TCP sockets with that port of its own."""
    for connection in psutil.Process().net_connections("tcp"):
        if connection.laddr and connection.laddr.port == port:
            with suppress(OSError):  # it has been closed meanwhile
                yield socket.fromfd(connection.fd, connection.family, socket.SOCK_STREAM)
