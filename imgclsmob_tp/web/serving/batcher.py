"""Joining the images of concurrent requests into batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """A batch is whatever arrived while the one before it ran, so a lone request waits for nothing.

    Each item gives `thread` a job, and a job takes all the items that it can. So the next batch starts as soon as the
    last one ends, however busy the event loop is. `thread` must run one job at a time, and `run` must not raise.
    """

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], size: int, thread: Executor) -> None:
        self._run, self._size, self._thread = run, size, thread
        self._waiting = deque[tuple[Item, asyncio.Future[Result]]]()

    async def result_for(self, item: Item) -> Result:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((item, future))
        self._thread.submit(self._run_waiting, loop)
        return await future

    def _run_waiting(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (batch := [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]):
            return
        items, futures = zip(*batch, strict=True)
        loop.call_soon_threadsafe(_settle, futures, self._run(list(items)))


def _settle(futures: Sequence[asyncio.Future[Result]], results: Sequence[Result]) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.cancelled():
            future.set_result(result)
