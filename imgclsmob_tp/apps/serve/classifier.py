"""From a request to its answers: a place in the queue, decoding on several threads, and the model on one."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, NamedTuple, TypeVar

from fastapi import Request

from imgclsmob_tp.apps.serve.limits import Allowance, Limits
from imgclsmob_tp.apps.serve.monitor import Monitor
from imgclsmob_tp.apps.serve.served_model import Answer, ServedModel, Views
from imgclsmob_tp.apps.serve.uploads import Upload, read_uploads
from imgclsmob_tp.data.images.decode import TooManyPixels
from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.models.predictor import PATCH_DISTANCES
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

Item = TypeVar("Item")
Result = TypeVar("Result")


class Failure(NamedTuple):
    status: HTTPStatus
    cause: str


class Classifier:
    """As a context manager, it holds the threads."""

    def __init__(self, model: ServedModel, limits: Limits, decoders: int) -> None:
        self.model, self.limits = model, limits
        self._images, self._bytes = Allowance(limits.queued_images, "images"), Allowance(limits.queued_bytes, "bytes")
        self.monitor = Monitor(lambda: self._images.used)
        self._decoders, self._model_thread = ThreadPoolExecutor(decoders, "decoder"), ThreadPoolExecutor(1, "model")
        self._batcher = Batcher(self._run, model.batch_size, self._model_thread)

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        for threads in (self._decoders, self._model_thread):
            threads.shutdown(cancel_futures=True)

    async def respond(self, request: Request, wants_heatmaps: bool = False) -> tuple[int, Any]:
        """The status and the JSON. As under `predict`, a bad file fails the request, and the others are answered.

        For a model of cases, all the files are one case, which has no answer if any of them is bad.
        """
        with self._images.share() as take_images, self._bytes.share() as take_bytes:
            take_images(1)  # before the body is read, so that a full queue costs no memory
            uploads, fields = await read_uploads(request, self.limits, take_bytes, self.model.field_names)
            take_images(len(uploads) - 1)
            try:
                columns = self.model.columns_in(fields, len(uploads))
            except UserError as error:
                return HTTPStatus.BAD_REQUEST.value, {"detail": str(error)}
            pairs = zip(uploads, columns, strict=True)
            results = await asyncio.gather(*(self._answer(*pair, wants_heatmaps) for pair in pairs))
        answers = [result for result in results if not isinstance(result, Failure)]
        failures = [result for result in results if isinstance(result, Failure)]
        if self.model.takes_cases:
            files = {"files": [each.name for each in uploads]}
            answers = [] if failures else [files | self.model.case_answer(answers) | self.model.notes_on(columns)]
        for answer in answers:
            self.monitor.count_answer(answer)
        if failures:
            detail = " ".join(failure.cause for failure in failures)
            return max(failure.status.value for failure in failures), {"detail": detail, "predictions": answers}
        return HTTPStatus.OK.value, answers

    async def _answer(self, upload: Upload, columns: Arrays, wants_heatmap: bool) -> Answer | Failure:
        loop, name = asyncio.get_running_loop(), upload.name or "The image"
        prepare = partial(self.model.prepare, upload.data, self.limits.image_pixels)
        try:
            views = await loop.run_in_executor(self._decoders, prepare)
        except UnreadableImage as error:
            is_large = isinstance(error, TooManyPixels)
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if is_large else HTTPStatus.BAD_REQUEST
            return Failure(status, f"{name} cannot be read: {str(error).rstrip('.')}.")
        except MemoryError:
            return Failure(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{name} does not fit the server's memory.")
        answer = await self._batcher.result_for((views, columns))
        if isinstance(answer, Failure) or self.model.takes_cases:
            return answer
        if (distances := answer.pop(PATCH_DISTANCES, None)) is not None and wants_heatmap:
            answer["heatmap"] = await loop.run_in_executor(self._decoders, self.model.heatmap, views, distances)
        return {"file": upload.name, **answer, **self.model.notes_on([columns])}

    def _run(self, images: list[tuple[Views, Arrays]]) -> list[Answer | Failure]:
        self.monitor.batch_sizes.observe(len(images))
        try:
            answers, cause = (
                self.model.answers(*zip(*images, strict=True)),
                "The model's output is not finite for an image.",
            )
        except Exception as error:  # the runtimes' errors share no base class, and the next batch may well run
            log.error("The model failed on a batch of %d images: %s", len(images), error)
            answers, cause = [None] * len(images), "The model failed. The server's log has the reason."
        return [answer or Failure(HTTPStatus.INTERNAL_SERVER_ERROR, cause) for answer in answers]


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
