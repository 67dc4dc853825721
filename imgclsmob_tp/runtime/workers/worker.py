"""A pool's worker process."""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection


def main(descriptor: int, parent: int) -> None:
    # Schedulers signal every process of a job, and the trainer needs its workers to reach its save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(descriptor))


def _serve(connection: Connection) -> None:
    import cv2

    from imgclsmob_tp.runtime.errors import RunError, UserError

    cv2.setNumThreads(1)
    job = connection.recv().open()
    while True:
        task = connection.recv()
        answer: object
        try:
            answer = job(task)
        except (UserError, RunError, OSError) as error:
            answer = error
        except Exception:
            answer = RunError(f"A data worker failed:\n{traceback.format_exc().rstrip()}")
        connection.send(answer)


def _end_with(parent: int) -> None:
    """Even a worker that is stuck in a read must not outlive a killed trainer."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
