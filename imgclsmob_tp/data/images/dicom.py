"""DICOM files of one frame, shown as a viewer shows them."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.runtime.extras import require
from model_zoo.pixels import RgbConversion

HEADER_BYTES = 132


def is_dicom(data: bytes) -> bool:
    return data[128:HEADER_BYTES] == b"DICM"


class Dicom:
    def __init__(self, data: bytes) -> None:
        self._pixels = require("pydicom.pixels", "dicom", "Reading DICOM")
        self._file: Any = require("pydicom", "dicom", "Reading DICOM").dcmread(io.BytesIO(data))
        if "Rows" not in self._file:
            raise UnreadableImage("it is a DICOM file without an image")
        if (frames := int(self._file.get("NumberOfFrames") or 1)) > 1:
            raise UnreadableImage(
                f"it is a DICOM volume or film of {frames} frames; save each frame as a file of its own"
            )
        self.size = self._file.Columns, self._file.Rows
        # An enhanced file keeps its rescale and window in functional groups, where pydicom does not look.
        for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for group in self._file.get(name, [])[:1]:
                for own in (
                    *group.get("PixelValueTransformationSequence", []),
                    *group.get("FrameVOILUTSequence", [])[:1],
                ):
                    self._file.update(own)

    def decode(self, pixel_range: tuple[float, float] | None) -> tuple[Image.Image, np.ndarray | None]:
        """The picture, and its rescaled values if they have more than 8 bits. A pixel range replaces their window."""
        file, kind = self._file, self._file.PhotometricInterpretation
        stored, bits = file.pixel_array, file.get("BitsStored", file.BitsAllocated)
        if kind == "PALETTE COLOR":
            colours = self._pixels.apply_color_lut(stored, file)
            return RgbConversion((0, np.iinfo(colours.dtype).max)).of_values(colours), None
        is_grey, is_deep = kind.startswith("MONOCHROME"), bits > 8
        shown = values = self._pixels.apply_modality_lut(stored, file) if is_grey else stored
        if pixel_range and is_deep:
            black, white = pixel_range
        elif is_grey and file.get("VOILUTSequence"):
            entries, first, depth = file.VOILUTSequence[0].LUTDescriptor
            # With a depth of 8, pydicom keeps only 8 bits of each value that it looks up.
            file.VOILUTSequence[0].LUTDescriptor = [entries, first, 16]
            shown = self._pixels.apply_voi(np.round(values).astype(np.int64), file)
            black, white = 0, 2**depth - 1
        elif is_grey and file.get("WindowWidth") and file.get("WindowCenter") is not None:
            shown = self._pixels.apply_windowing(values, file)
            black, white = self._pixels.apply_windowing(np.array([-np.inf, np.inf]), file)
        elif is_grey and (is_deep or values.dtype != np.uint8):
            black, white = float(values.min()), float(values.max())
        else:
            shown, black, white = stored, 0, 2**bits - 1
        picture = RgbConversion((black, white if white != black else black + 1)).of_values(shown)
        return ImageOps.invert(picture) if kind == "MONOCHROME1" else picture, values if is_deep else None
