"""Worker processes that answer calls of one job. An exception or a dead worker is raised, never waited for."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.workers.shared_memory import SharedObject

Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool:
    """A context manager. `job` is pickled once; `descriptors` stay open in the workers."""

    def __init__(self, job: Callable[[Any], Any], count: int, descriptors: Sequence[int] = ()) -> None:
        self.workers: list[Worker] = []
        shared = SharedObject.create(job)
        try:
            for _ in range(count):
                self.workers.append(Worker(shared.descriptor, *descriptors))
                self.workers[-1].send(shared)
        except BaseException:
            self.close()
            raise
        finally:
            os.close(shared.descriptor)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self.workers:
            worker.process.kill()
        for worker in self.workers:
            worker.process.wait()

    def listen(self) -> None:
        """Wait for an answer from any worker. Listening to all finds a dead one even while another is slow."""
        ready = wait([worker.connection for worker in self.workers])
        for worker in self.workers:
            if worker.connection in ready:
                worker.receive()


def parallel_map(job: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    """The results, in order. Each worker takes the next item when it is free."""
    if min(workers, len(items)) < 2:
        yield from map(job, items)
        return
    waiting, working, done = deque(enumerate(items)), {}, {}
    with Pool(job, min(workers, len(items))) as pool:
        for number in range(len(items)):
            while number not in done:
                for worker in pool.workers:
                    if waiting and worker not in working:
                        working[worker], item = waiting.popleft()
                        worker.send(item)
                pool.listen()
                for worker in pool.workers:
                    if worker.answers:
                        done[working.pop(worker)] = worker.answers.popleft()
            yield done.pop(number)


class Worker:
    """A fresh interpreter: a fork would inherit TensorFlow's threads, and a spawn would rerun the user's script."""

    def __init__(self, *descriptors: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "imgclsmob_tp.runtime.workers.worker",
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *descriptors),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the trainer alone
            )
        self.connection = Connection(ours.detach())
        self.answers: deque[Any] = deque()

    def send(self, message: object) -> None:
        try:
            self.connection.send(message)
        except OSError:
            raise self._death() from None

    def receive(self) -> None:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(answer, Exception):
            raise answer
        self.answers.append(answer)

    def _death(self) -> RunError:
        status = self.process.wait()
        cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        hint = " If memory ran out, lower -j or --batch-size." if status == -signal.SIGKILL else ""
        return RunError(f"A data worker (process {self.process.pid}) {cause}.{hint}")
