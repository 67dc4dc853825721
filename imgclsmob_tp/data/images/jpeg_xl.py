"""JPEG XL, which Pillow does not read. imagecodecs does, but tells an image's size only by decoding all of it."""

import numpy as np

from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.runtime.extras import require

_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
JPEG_XL_STARTS = (_CODESTREAM, _CONTAINER)

_HEADER_BYTES = 12
_SIDE_BITS = (9, 13, 18, 30)
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # of the width to the height


def jpeg_xl_size(data: bytes) -> tuple[int, int]:
    """The width and height before any rotation."""
    bits = int.from_bytes(_codestream_start(data)[len(_CODESTREAM) :], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, taken = divmod(bits, 1 << count)
        return taken

    def side() -> int:
        return 8 * (1 + take(5)) if is_small else 1 + take(_SIDE_BITS[take(2)])

    is_small = take(1)
    height = side()
    if ratio := take(3):
        across, down = _RATIOS[ratio - 1]
        return height * across // down, height
    return side(), height


def decode_jpeg_xl(data: bytes) -> np.ndarray:
    """The first frame, upright: grey, RGB or RGBA."""
    values = require("imagecodecs", "jxl", "Reading JPEG XL").jpegxl_decode(data, index=0, numthreads=1)
    if sorted(values.shape[:2]) != sorted(jpeg_xl_size(data)) or values.shape[2:] not in ((), (2,), (3,), (4,)):
        raise UnreadableImage("it is a JPEG XL image with further channels; save it as a TIFF, and give --bands")
    return values[..., [0, 0, 0, 1]] if values.shape[2:] == (2,) else values


def _codestream_start(data: bytes) -> bytes:
    """A container has the codestream in one box, or in several that each begin with their number."""
    if data.startswith(_CODESTREAM):
        return data[:_HEADER_BYTES]
    at, start = 0, b""
    while at < len(data) and len(start) < _HEADER_BYTES:
        size, kind, content = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8], at + 8
        if size == 1:
            size, content = int.from_bytes(data[content : content + 8]), content + 8
        at = max(content, at + size) if size else len(data)
        if kind in (b"jxlc", b"jxlp"):
            content += 4 * (kind == b"jxlp")
            start += data[content : min(at, content + _HEADER_BYTES)]
    if not start.startswith(_CODESTREAM):
        raise UnreadableImage("it is a JPEG XL file that is damaged or has no image")
    return start
