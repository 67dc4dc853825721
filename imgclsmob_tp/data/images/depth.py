"""Images of more than 8 bits a value, brought to 8."""

import numpy as np

_OVERSHOOT = 0.1  # resampling and denoising leave floats a little outside their range


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Black to white as 0 to 255. Values that are not finite, which mark missing data, are black."""
    black, white = _value_range(values)
    floats: np.ndarray = values.astype(np.float64 if values.itemsize > 4 else np.float32)
    scaled = (floats - black) * (255 / (white - black))
    return np.round(np.nan_to_num(scaled, nan=0, posinf=0, neginf=0).clip(0, 255)).astype(np.uint8)


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """Floats and 32-bit integers declare no white, so it is the first usual one that holds the values."""
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if is_float:
        whites, slack = [1, 255, 65535], _OVERSHOOT
    else:
        whites, slack = [65535] if values.itemsize == 2 else [255, 65535], 0
    white = next((white for white in whites if high <= white * (1 + slack)), None)
    if white is not None and low >= -slack * high:
        return 0, white
    return low, high if high > low else low + 1
