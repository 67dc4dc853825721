"""How the hosts of a run talk to each other."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from imgclsmob_tp.runtime.errors import UserError


class Cluster:
    """One host; the engine has the subclass for several. Every host calls these methods in the same order."""

    size = 1
    rank = 0

    def gather(self, value: Any) -> list[Any]:
        """Each host's JSON value, by rank."""
        return [value]

    def broadcast(self, data: bytes, source: int) -> bytes:
        """The bytes of the host `source`."""
        return data

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """Each host's bytes, by rank."""
        return [data]

    def sum(self, values: list[float]) -> np.ndarray:
        return np.array(values)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all hosts at the end. What one refuses, all refuse, with its message."""
        try:
            yield
        except UserError as error:
            self.gather(str(error))
            raise
        for rank, refusal in enumerate(self.gather(None)):
            if refusal:
                raise UserError(f"On rank {rank}: {refusal}")
