"""What `label` and `serve` share: the port, the URL, the bounds on connections and the way to stop."""

import select
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from starlette.responses import PlainTextResponse

from imgclsmob_tp import UserError
from imgclsmob_tp.apps import connections
from imgclsmob_tp.apps.listener import Listener
from tests.web.serving import listening

REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
PROGRAM = """
import signal
from starlette.responses import PlainTextResponse
from imgclsmob_tp.apps.listener import Listener

signal.signal(signal.SIGTERM, signal.default_int_handler)
with Listener("a test", 0) as listener:
    listener.run(PlainTextResponse("hello"), "Open")
"""


def test_the_printed_url_answers_until_a_signal_comes():
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, text=True) as server:
        try:
            word, url = server.stdout.readline().split()
            assert word == "Open" and url.startswith("http://127.0.0.1:")
            assert httpx.get(url, trust_env=False).text == "hello"
        finally:
            server.terminate()
    assert server.returncode == 0


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)


def answer_to(connection, request):
    connection.sendall(request)
    received = b""
    while not received.endswith(b"hello") and (part := connection.recv(1000)):
        received += part
    return received


@pytest.mark.parametrize("is_used", [False, True])
def test_an_idle_connection_is_closed(is_used, monkeypatch):
    assert connections.IDLE_SECONDS > 60  # a load balancer's usual time
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
    with listening(PlainTextResponse("hello")) as client, connect(client) as connection:
        assert not is_used or answer_to(connection, REQUEST).endswith(b"hello")
        assert connection.recv(1) == b""


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nX: ", REQUEST[:-2] + b"Content-Length: 9999999\r\n\r\n"])
def test_headers_or_an_unwanted_body_cannot_trickle_in_for_ever(start, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.3)
    with listening(PlainTextResponse("hello")) as client, connect(client) as idle, connect(client) as slow:
        assert answer_to(idle, REQUEST).endswith(b"hello")
        slow.sendall(start)
        is_open, bytes_left = True, 1000
        with suppress(ConnectionError):
            while is_open and (bytes_left := bytes_left - 1):
                slow.sendall(b"x")
                is_open = not select.select([slow], [], [], 0.05)[0] or bool(slow.recv(1000))
        assert bytes_left
        assert answer_to(idle, REQUEST).endswith(b"hello")


def test_a_port_that_cannot_be_had_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="Choose another --port"):
        Listener("a test", busy.getsockname()[1])
    with pytest.raises(UserError, match="0 to 65535"):
        Listener("a test", 70_000)
