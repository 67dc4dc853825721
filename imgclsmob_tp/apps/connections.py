"""uvicorn's server, with bounds on how many connections it holds and how long each may keep it waiting.

uvicorn bounds only the pause after an answer. It accepts connections until the process has no file descriptor left,
whatever its `limit_concurrency`, and it waits without end for a request's headers.
"""

import asyncio
import resource
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 75  # above a load balancer's usual 60, so that it never sends a request on a connection that we close
HEADER_SECONDS = 10  # from a request's first byte
MOST_CONNECTIONS = 1024

_SILENT_SECONDS = 1  # after which a connection gives its place to a new one, if the server is full
_RETRY_SECONDS = 0.05
_SHUTDOWN_SECONDS = 60  # for the requests in flight. A client that never finishes must not keep the server alive


class BoundedServer(uvicorn.Server):
    """It accepts connections itself, one at a time, so that those without a place wait in the kernel's queue."""

    def __init__(self, app: Callable[..., Any], listening: socket.socket) -> None:
        # uvicorn's own logging configuration would close every handler in the process.
        timeouts: dict[str, Any] = {"timeout_keep_alive": IDLE_SECONDS, "timeout_graceful_shutdown": _SHUTDOWN_SECONDS}
        super().__init__(uvicorn.Config(app, log_config=None, log_level="error", ws="none", **timeouts))
        self._listening = listening
        spare_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - psutil.Process().num_fds()
        self._most = max(1, min(MOST_CONNECTIONS, spare_descriptors // 2))  # a request may open a file too

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        with suppress(asyncio.CancelledError):
            await self._accepting
        await super().shutdown([self._listening])

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(self._listening)
                with client:
                    await self._make_room()
                    await loop.connect_accepted_socket(self._new_connection, client.dup())
            except OSError:  # the client has left already, or the descriptors have run out for the moment
                await asyncio.sleep(_RETRY_SECONDS)

    def _new_connection(self) -> "_Connection":
        return _Connection(self.config, self.server_state, self.lifespan.state)

    async def _make_room(self) -> None:
        while len(connections := self.server_state.connections) >= self._most:
            waiting = (each for each in connections if isinstance(each, _Connection) and each.waits_for_client())
            quietest = min(waiting, key=lambda each: each.active_at, default=None)
            if quietest and time.monotonic() - quietest.active_at > _SILENT_SECONDS:
                quietest.transport.abort()
                await asyncio.sleep(0)
            else:
                await asyncio.sleep(_RETRY_SECONDS)


class _Connection(H11Protocol):
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.active_at = time.monotonic()
        # uvicorn starts this timer only after the first answer.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.active_at = time.monotonic()
        if self._has_request():
            self._stop_header_timer()
        elif not self._header_timer:
            self._header_timer = self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def on_response_complete(self) -> None:
        self.active_at = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_header_timer()
        super().connection_lost(exc)

    def waits_for_client(self) -> bool:
        """For a request, for the rest of its body, or for the answer to be read."""
        return not self._has_request() or self.cycle.more_body or self.transport.get_write_buffer_size() > 0

    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _stop_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
