"""`serve` with its clients, and `predict`, on one export."""

import http.client
import itertools
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sides import tick

_TICK = 16


def clients(model: str, data: str, count: int) -> None:
    """Each client sends a photo, and waits for its answer before the next. The server's start is not timed."""
    command = [sys.executable, "-m", "imgclsmob_tp", "serve", "--resume", model, "--port", "0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    address = urlsplit(next(line for line in server.stdout if "http://" in line).split()[-1]).netloc
    files, statuses = itertools.cycle(sorted(Path(data).glob("*/*"))), queue.SimpleQueue()

    def ask() -> None:
        connection = http.client.HTTPConnection(address)
        while True:
            try:
                connection.request("POST", "/predict", next(files).read_bytes())
                reply = connection.getresponse()
                reply.read()
                statuses.put(reply.status)
            except ConnectionError:  # the server closes a connection that was idle during the other side's turn
                connection.close()

    for _ in range(count):
        threading.Thread(target=ask, daemon=True).start()
    while {statuses.get() for _ in range(_TICK)} == {200}:
        tick(_TICK)
    server.kill()
    raise SystemExit("A request failed.")


def predict(model: str, data: str) -> None:
    from imgclsmob_tp.cli import main
    from imgclsmob_tp.evaluation.prediction import predict as api

    answer = api.batch_predictions

    def counted(*arguments: Any) -> Any:
        tick(len(predictions := answer(*arguments)))
        return predictions

    api.batch_predictions = counted
    main(["predict", "--resume", model, data, "--json", "predictions.json"])
