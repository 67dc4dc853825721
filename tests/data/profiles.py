"""Pictures in other colour spaces than sRGB, with their ICC profiles."""

import struct

import numpy as np
from PIL import Image

# The XYZ of red, green and blue under D50, and the gamma.
SPACES = {
    "ProPhoto": ([[0.7977, 0.2880, 0], [0.1352, 0.7119, 0], [0.0313, 0.0001, 0.8252]], 1.8),
    "Adobe RGB": ([[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446]], 2.2),
    "Display P3": ([[0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]], None),
    "sRGB": ([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]], None),
}
_D50 = (0.9642, 1, 0.8249)


def _numbers(values):
    return np.round(np.array(values) * 2**16).astype(">i4").tobytes()


def _light(levels, gamma):
    """A gamma of None is sRGB's curve."""
    return levels**gamma if gamma else np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)


def profile(space, grey_gamma=None):
    primaries, gamma = SPACES.get(space, (None, grey_gamma))
    curve = (
        b"curv" + struct.pack(">4xI", 1024) + (_light(np.linspace(0, 1, 1024), gamma) * 65535).astype(">u2").tobytes()
    )
    tags = [(b"wtpt", b"XYZ " + bytes(4) + _numbers(_D50))]
    for letter, primary in zip((b"r", b"g", b"b"), primaries or (), strict=False):
        tags += [(letter + b"XYZ", b"XYZ " + bytes(4) + _numbers(primary)), (letter + b"TRC", curve)]
    tags += [] if primaries else [(b"kTRC", curve)]
    return _with_header(b"mntr" + (b"RGB " if primaries else b"GRAY") + b"XYZ ", tags)


def grey_ink_profile():
    """Of a press whose cyan prints grey, with the lightness 50 or level 119 of sRGB. Any other ink prints black."""
    ramp, corners = bytes(range(256)), np.full((2, 2, 2, 2, 3), (0, 128, 128), np.uint8)
    corners[:, 0, 0, 0, 0] = 255, 128
    table = b"mft1" + bytes((0, 0, 0, 0, 4, 3, 2, 0)) + _numbers(np.eye(3)) + 4 * ramp + corners.tobytes() + 3 * ramp
    return _with_header(b"prtrCMYKLab ", [(b"wtpt", b"XYZ " + bytes(4) + _numbers(_D50)), (b"A2B0", table)])


def _with_header(kind, tags):
    ends = np.cumsum([132 + 12 * len(tags), *(len(content) for _, content in tags)])
    header = struct.pack(">I4xI12s12x4s28x12s48xI", ends[-1], 0x02400000, kind, b"acsp", _numbers(_D50), len(tags))
    table = (struct.pack(">4sII", name, at, len(content)) for (name, content), at in zip(tags, ends, strict=False))
    return b"".join((header, *table, *(content for _, content in tags)))


def in_space(pixels, space, white=255):
    """The values that show the same colours as these sRGB pixels do."""
    primaries, gamma = SPACES[space]
    light = _light(pixels / 255, None) @ SPACES["sRGB"][0] @ np.linalg.inv(primaries)
    levels = np.linspace(0, 1, 4096)
    return np.round(np.interp(light, _light(levels, gamma), levels) * white).astype("u1" if white == 255 else "u2")


def save_in_space(pixels, space, file, *format, **options):
    Image.fromarray(in_space(pixels, space)).save(file, *format, icc_profile=profile(space), **options)
    return file
