"""DICOM files of one frame, shown as a viewer shows them. PS3.3 C.11 of the standard defines the steps."""

import io
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.runtime.extras import require
from model_zoo.pixels import RgbConversion

HEADER_BYTES = 132

_PIXEL_KINDS = ("", "Float", "DoubleFloat")  # what the names of the pixel data and of its padding start with


def is_dicom(data: bytes) -> bool:
    return data[128:HEADER_BYTES] == b"DICM"


class Dicom:
    def __init__(self, data: bytes) -> None:
        self._pixels = require("pydicom.pixels", "dicom", "Reading DICOM")
        self._file: Any = require("pydicom", "dicom", "Reading DICOM").dcmread(io.BytesIO(data))
        if "Rows" not in self._file or not any(f"{kind}PixelData" in self._file for kind in _PIXEL_KINDS):
            raise UnreadableImage("it is a DICOM file without an image")
        if (frames := self._number("NumberOfFrames") or 1) > 1:
            raise UnreadableImage(
                f"it is a DICOM volume or film of {frames:g} frames; save each frame as a file of its own"
            )
        self.size = self._file.Columns, self._file.Rows
        # An enhanced file keeps its rescale and window in functional groups.
        for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            for group in self._file.get(name, [])[:1]:
                for own in (
                    *group.get("PixelValueTransformationSequence", []),
                    *group.get("FrameVOILUTSequence", [])[:1],
                ):
                    self._file.update(own)

    def decode(self, to_rgb: RgbConversion) -> tuple[Image.Image, np.ndarray | None]:
        """The picture, and its rescaled values if they have more than 8 bits. Padding is NaN among those."""
        from imgclsmob_tp.data.images.dicom_codecs import add_plugin

        add_plugin()
        file, kind = self._file, self._file.PhotometricInterpretation
        stored, bits = file.pixel_array, file.get("BitsStored") or file.BitsAllocated
        pixel_range = to_rgb.pixel_range if bits > 8 else None
        if kind.startswith("MONOCHROME"):
            values = self._rescaled(stored)
            if not to_rgb.decodes_as_0_3 and (padding := self._padding(stored)) is not None:
                values = np.where(padding, np.nan, values)
            is_as_stored = bits <= 8 and stored.dtype == np.uint8 and self._rescale() is None
            shown, black, white = (values, *pixel_range) if pixel_range else self._windowed(values, is_as_stored, bits)
            if kind == "MONOCHROME1":
                black, white = white, black
        elif kind == "PALETTE COLOR":
            (shown, white), black, values = self._palette_colours(stored), 0, None
        else:
            shown = values = stored
            black, white = pixel_range or (0, 2**bits - 1)
        picture = RgbConversion((black, white)).of_values(shown)
        picture.info["icc_profile"] = file.get("ICCProfile")
        return picture, values if bits > 8 else None

    def _number(self, name: str) -> float | None:
        """An element's first value. Scanners write an element that they have no value for as an empty one."""
        if name not in self._file or (element := self._file[name]).is_empty:
            return None
        value = element.value[0] if element.VM > 1 else element.value
        try:
            return float(value) if str(value).strip() else None
        except ValueError:
            raise UnreadableImage(f"its {name} is {value!r}, which is no number") from None

    def _rescale(self) -> tuple[float, float] | None:
        slope, intercept = self._number("RescaleSlope"), self._number("RescaleIntercept")
        return None if slope is None and intercept is None else (slope or 1, intercept or 0)

    def _rescaled(self, stored: np.ndarray) -> np.ndarray:
        if table := self._first_table("ModalityLUTSequence"):
            return self._looked_up(stored, table.LUTDescriptor, table.LUTData)
        return stored.astype(np.float64) * rescale[0] + rescale[1] if (rescale := self._rescale()) else stored

    def _padding(self, stored: np.ndarray) -> np.ndarray | None:
        """The pixels that only fill the frame, as around a CT's circle (C.7.5.1.1.2)."""
        names = (f"{kind}PixelPadding{end}" for kind in _PIXEL_KINDS for end in ("Value", "RangeLimit"))
        ends = np.array([end for end in map(self._number, names) if end is not None])
        if not ends.size:
            return None
        if stored.dtype.kind != "f":  # files often give -2000 as 63536, or the other way round
            ends = ends.astype(np.int64).astype(stored.dtype)
        padding = (stored >= ends.min()) & (stored <= ends.max())
        # Some files name a value that tissue has too, such as the 0 of water.
        others = stored[~padding]
        is_amid_the_image = (others < ends.min()).any() and (others > ends.max()).any()
        return padding if padding.any() and not is_amid_the_image else None

    def _windowed(self, values: np.ndarray, is_as_stored: bool, bits: int) -> tuple[np.ndarray, float, float]:
        """The values to show, and those of them that are black and white."""
        if table := self._first_table("VOILUTSequence"):
            shown = self._looked_up(np.nan_to_num(values), table.LUTDescriptor, table.LUTData)
            return np.where(np.isnan(values), np.nan, shown), 0, 2 ** table.LUTDescriptor[2] - 1
        centre, width = self._number("WindowCenter"), self._number("WindowWidth")
        if centre is not None and width is not None and width > 0:
            function = str(self._file.get("VOILUTFunction") or "").strip().upper()
            if function == "SIGMOID":
                return np.tanh(2 * (values - centre) / width), -1, 1
            # LINEAR counts whole levels, so its window ends one short. A window of floats may be narrower than that.
            is_exact = function == "LINEAR_EXACT" or width < 1 or (width == 1 and "PixelData" not in self._file)
            if width == 1 and not is_exact:
                return np.sign(values - centre + 0.5), 0, 1
            return values, centre - width / 2, centre + width / 2 - (not is_exact)
        if is_as_stored and not self._first_table("ModalityLUTSequence"):
            return values, 0, 2**bits - 1
        finite = values[np.isfinite(values)]
        black, white = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        return values, black, white if white > black else black + 1

    def _palette_colours(self, stored: np.ndarray) -> tuple[np.ndarray, int]:
        """RGB values, and their white."""
        descriptor = self._file.RedPaletteColorLookupTableDescriptor
        tables = [self._file.get(f"{colour}PaletteColorLookupTableData") for colour in ("Red", "Green", "Blue")]
        if not all(tables):  # it is in segments
            return self._pixels.apply_color_lut(stored, self._file)[..., :3], 2 ** descriptor[2] - 1
        entries = [self._entries(descriptor, table) for table in tables]
        # A descriptor that the entries belie, by their size or by their values, cannot be followed.
        depth = min(descriptor[2], 8 * entries[0].itemsize)
        white = 2**depth - 1 if max(each.max() for each in entries) < 2**depth else 2**16 - 1
        return np.dstack([self._looked_up(stored, descriptor, table) for table in tables]), white

    def _first_table(self, sequence: str) -> Any:
        tables = self._file.get(sequence) or ()
        return next((each for each in tables if each.get("LUTDescriptor") and each.get("LUTData")), None)

    def _entries(self, descriptor: Any, data: Any) -> np.ndarray:
        """Entries of 8 bits may each have a word, or be packed two to a word."""
        count = descriptor[0] % 2**16 or 2**16
        if isinstance(data, bytes):
            data = np.frombuffer(data, "<u2" if self._file.original_encoding[1] else ">u2", len(data) // 2)
        words = np.atleast_1d(data).astype("<u2")
        if len(words) < (count + 1) // 2:
            raise UnreadableImage(f"it has a lookup table that is shorter than its {count:,} entries")
        return (words.view(np.uint8) if len(words) == (count + 1) // 2 < count else words)[:count]

    def _looked_up(self, values: np.ndarray, descriptor: Any, data: Any) -> np.ndarray:
        """Values beyond the table get its first or last entry."""
        return self._entries(descriptor, data).take(np.round(values).astype(np.int64) - descriptor[1], mode="clip")
