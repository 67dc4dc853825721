"""What `label` and `serve` share: the port, the URL and the way to stop."""

import socket
import subprocess
import sys

import httpx
import pytest

from imgclsmob_tp import UserError
from imgclsmob_tp.web.listener import Listener

PROGRAM = """
import signal
from starlette.responses import PlainTextResponse
from imgclsmob_tp.web.listener import Listener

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


def test_a_port_that_cannot_be_had_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(UserError, match="Choose another --port"):
        Listener("a test", busy.getsockname()[1])
    with pytest.raises(UserError, match="0 to 65535"):
        Listener("a test", 70_000)
