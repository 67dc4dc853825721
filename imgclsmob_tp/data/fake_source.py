"""What stands in for a data set under --fake-data."""

import numpy as np

from imgclsmob_tp.data.source import Labels, Source

_ONE_GREY_PIXEL = b"P5 1 1 255 \x80"


class FakeSource(Source):
    def __init__(self, classes: int) -> None:
        self.name, self.labels = "noise", Labels.of_classes(tuple(map(str, range(classes))), np.zeros(1, np.int32))

    def __len__(self) -> int:
        return 1

    def read(self, index: int) -> bytes:
        return _ONE_GREY_PIXEL

    def key(self, index: int) -> str:
        return self.name

    def fingerprint(self) -> str:
        return self.name
