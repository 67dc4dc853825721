"""A decoding plugin for pydicom, on imagecodecs.

Of pydicom's own plugins, only one reads 12-bit JPEG, and its library is under the GPL.
"""

from functools import cache
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

from imgclsmob_tp.runtime.extras import require

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)


@cache
def add_plugin() -> None:
    """pydicom tries it after its own plugins."""
    for syntax in (*_JPEG, *_JPEG_LS, *_JPEG_2000):
        get_decoder(syntax).add_plugin("imgclsmob-tp", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """Always, so that a missing library is reported with our install command and not with pydicom's list."""
    return True


def decode_frame(frame: bytes, runner: Any) -> bytes:
    codecs = require("imagecodecs", "dicom", f"Reading {runner.transfer_syntax.name}")
    # A frame that is larger than the file's header says does not fit, and so cannot take all the memory.
    room = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * max(2, runner.bits_allocated // 8))
    if runner.transfer_syntax in _JPEG:
        # pydicom converts the colours itself, and the decoder leaves them alone if both spaces are the same.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = codecs.jpeg_decode(frame, colorspace=space, outcolorspace=space, out=room)
    elif runner.transfer_syntax in _JPEG_LS:
        values = codecs.jpegls_decode(frame, out=room)
    else:
        values = codecs.jpeg2k_decode(frame, planar=False, out=room)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_options(planar_configuration=0, bits_allocated=8 * values.itemsize)
    return np.ascontiguousarray(values).tobytes()
