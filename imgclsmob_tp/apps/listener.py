"""The port of a server: binding it, printing its URL, and answering there until a signal comes."""

import errno
import ipaddress
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from imgclsmob_tp.runtime.errors import Interrupted, UserError
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.notebook import in_notebook

LOOPBACK = "127.0.0.1"

_QUEUED_CONNECTIONS = 2048  # that the kernel holds until the server has room for them


class Listener:
    """Make it before slow work, so that a missing extra or a busy port is refused at once. Port 0 is any free one."""

    def __init__(self, command: str, port: int, host: str = LOOPBACK) -> None:
        for module in ("fastapi", "uvicorn"):
            require(module, "serve", command)
        self._socket = _bound_socket(host, port)
        address, self.port = self._socket.getsockname()[:2]
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{self.port}/"

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def run(self, app: Callable[..., Any], announcement: str) -> None:
        """Print "ANNOUNCEMENT URL", and serve. After SIGTERM or Ctrl-C, finish the requests in flight and return."""
        from imgclsmob_tp.apps.connections import BoundedServer

        self._server = BoundedServer(app, self._socket)
        with suppress(Interrupted, KeyboardInterrupt):  # uvicorn raises the signal again once it has shut down
            log.info("%s %s", announcement, self.url)
            if not in_notebook():
                self._server.run()
                return
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already has an event loop
                try:
                    thread.submit(self._server.run).result()
                finally:
                    self.stop()

    def stop(self) -> None:
        """Make `run` return, from any thread."""
        self._server.should_exit = True


def names_loopback(host_header: str) -> bool:
    """A web site can point its own name at 127.0.0.1, and a browser then lets its pages read a server there.

    The request's Host header still has that site's name. Any port will do, since an SSH tunnel may change it.
    """
    name, _, port = host_header.rpartition(":")
    name = (name if port.isdigit() else host_header).lower()
    with suppress(ValueError):
        return name == "localhost" or ipaddress.ip_address(name.strip("[]")).is_loopback
    return False


def _bound_socket(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"--port must be from 0 to 65535, not {port}.")
    try:
        # asyncio turns off Nagle's algorithm, which holds each answer for 40 ms, only if the socket names its protocol.
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot listen on --host {host!r} ({error}). Give an address of this machine.") from None
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # a restart need not wait for old connections
        bound.bind(address)
        bound.listen(_QUEUED_CONNECTIONS)  # so that a client may connect as soon as it has read the URL
    except OSError as error:
        bound.close()
        is_host = error.errno == errno.EADDRNOTAVAIL
        remedy = "Give --host an address of this machine" if is_host else "Choose another --port, or 0 for any free one"
        raise UserError(f"Cannot listen on port {port} of {host}: {error.strerror}. {remedy}.") from None
    return bound
