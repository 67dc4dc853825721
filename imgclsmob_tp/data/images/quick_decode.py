"""Quicker ways to the same pixels as Pillow's, for the two formats that training mostly reads.

Anything unusual gives None, and is left to Pillow.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

_BASELINE_FRAME, _SCAN, _APP1, _APP2 = 0xC0, 0xDA, 0xE1, 0xE2
_PROFILE = b"ICC_PROFILE\0"  # then the part's number and the count of parts, in a byte each
_CONTEXT_ROWS = 4  # upsampling a row's colours looks at those below it
_LEAST_WIDTH = 8  # below it, two scales may give one size
_BMP_HEADER = struct.Struct("<2s8xIIiiHHI")


class Jpeg(NamedTuple):
    """A whole baseline JPEG in colour."""

    data: bytes
    width: int
    height: int
    height_offset: int
    may_be_turned: bool  # it has EXIF or XMP
    profile: bytes

    def top_rows(self, bottom: int, shrink: int) -> np.ndarray | None:
        """At least the rows above `bottom`, `shrink` times smaller. Most of the work is reading bits from the top."""
        height = min(self.height, bottom + _CONTEXT_ROWS * shrink)
        view, at = memoryview(self.data), self.height_offset
        shortened = b"".join((view[:at], height.to_bytes(2), view[at + 2 :]))
        shape = -(-height // shrink), -(-self.width // shrink)
        try:
            pixels = simplejpeg.decode_jpeg(shortened, min_height=shape[0], min_width=shape[1], strict=False)
        except ValueError:
            return None
        return pixels if pixels.shape[:2] == shape else None


class Bmp(NamedTuple):
    """Plain pixels, as `pack --encoding raw` writes them."""

    rows: np.ndarray  # from the bottom up, in BGR
    width: int
    height: int

    def crop(self, left: int, top: int, across: int, down: int) -> np.ndarray:
        part = self.rows[self.height - top - down : self.height - top, 3 * left : 3 * (left + across)]
        upright = cv2.flip(part, 0).reshape(down, across, 3)
        return cv2.cvtColor(upright, cv2.COLOR_BGR2RGB)


def quick_header(data: bytes) -> Jpeg | Bmp | None:
    if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9"):
        return _jpeg(data)
    return _bmp(data) if data.startswith(b"BM") and len(data) > _BMP_HEADER.size else None


def _jpeg(data: bytes) -> Jpeg | None:
    at, frame, has_metadata, parts = 2, None, False, []
    while at + 10 < len(data) and data[at] == 0xFF and data[at + 1] != _SCAN:
        if data[at + 1] == _BASELINE_FRAME:
            frame = at
        has_metadata |= data[at + 1] == _APP1
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if data[at + 1] == _APP2 and data.startswith(_PROFILE, at + 4):
            parts.append(data[at + 4 + len(_PROFILE) : end])
        at = end
    # A file that was cut short may still end in an end marker: that of the thumbnail in its header.
    if frame is None or data[at : at + 2] != bytes((0xFF, _SCAN)):
        return None
    height, width, channels = struct.unpack_from(">HHB", data, frame + 5)
    return (
        Jpeg(data, width, height, frame + 5, has_metadata, b"".join(part[2:] for part in sorted(parts)))
        if channels == 3 and width >= _LEAST_WIDTH and height
        else None
    )


def _bmp(data: bytes) -> Bmp | None:
    _, start, header_size, width, height, _, bits, compression = _BMP_HEADER.unpack_from(data)
    stride = (3 * width + 3) // 4 * 4
    if (
        (header_size, bits, compression) != (40, 24, 0)
        or min(width, height) < 1
        or start + stride * height != len(data)
    ):
        return None
    return Bmp(np.frombuffer(data, np.uint8, offset=start).reshape(height, stride), width, height)
