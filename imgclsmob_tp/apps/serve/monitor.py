"""What the server tells Prometheus."""

import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from imgclsmob_tp.evaluation.prediction.summary import outcomes_of

_BATCH_SIZES = [2**power for power in range(10)]


class Monitor:
    def __init__(self, queued_images: Callable[[], float]) -> None:
        self.registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "imgclsmob_tp", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        Gauge("queued_images", "Images that are being received or wait for an answer", **common).set_function(
            queued_images
        )
        self.batch_sizes = Histogram("batch_size", "Images in each run of the model", buckets=_BATCH_SIZES, **common)
        self._requests = Counter("requests", "Requests to /predict", ["status"], **common)
        self._seconds = Histogram("request_seconds", "Time to answer a request to /predict", **common)
        self._images = Counter("images", "Images that got an answer", **common)
        self._outcomes = Counter(
            "answers", "Images that got a class, were unknown or were accepted", ["kind", "target", "label"], **common
        )

    def count_answer(self, answer: Mapping[str, Any]) -> None:
        self._images.inc()
        for outcome, is_true in outcomes_of(answer):
            # Prometheus's text is UTF-8, which a class that is named after a folder may not be.
            self._outcomes.labels(*(text.encode(errors="backslashreplace").decode() for text in outcome)).inc(is_true)

    def counting_requests(self, app: ASGIApp) -> ASGIApp:
        """A middleware, so that it sees the refusals too."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.perf_counter(), HTTPStatus.INTERNAL_SERVER_ERROR.value

            async def noting_status(message: Message) -> None:
                nonlocal status
                status = int(message.get("status", status))
                await send(message)

            try:
                await app(scope, receive, noting_status)
            finally:
                if scope.get("path") == "/predict":
                    self._requests.labels(status).inc()
                    self._seconds.observe(time.perf_counter() - began)

        return counted
