"""How much the server takes from its clients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import HTTPException


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 32 * 2**20
    image_pixels: int = 2**26  # a photo of 64 megapixels fits
    upload_seconds: float = 60
    # These two are for all requests together, from their first byte to their answer.
    queued_images: int = 512
    queued_bytes: int = 512 * 2**20


class Allowance:
    """An amount that the requests in flight share. Only the event loop uses it, so it needs no lock."""

    def __init__(self, most: int, unit: str) -> None:
        self.used, self._most, self._unit = 0, most, unit

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes some, or else refuses the request. All that it took is given back at the end."""
        taken = 0

        def take(amount: int) -> None:
            nonlocal taken
            if self.used + amount > self._most:
                problem = f"The queue is full: it holds at most {self._most:,} {self._unit}. Try again shortly."
                raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, problem, {"Retry-After": "1"})
            self.used, taken = self.used + amount, taken + amount

        try:
            yield take
        finally:
            self.used -= taken
