"""The built-in data set: shapes drawn with OpenCV, stored as JPEG class folders."""

from pathlib import Path

import cv2
import numpy as np

from imgclsmob_tp.runtime.cache import make_whole
from imgclsmob_tp.runtime.cache_folder import cache_dir

DEMO = "demo"

_CLASSES = ("cross", "disc", "ring", "square", "stripes", "triangle")
_IMAGES_PER_CLASS = {"train": 200, "val": 50}
_SIDE = 96


def demo_folder() -> Path:
    """The data set's folder, drawn on first use."""
    folder = cache_dir() / "demo-1"
    make_whole(folder, _draw_all)
    return folder


def _draw_all(root: Path) -> None:
    random = np.random.default_rng(0)
    for part, count in _IMAGES_PER_CLASS.items():
        for shape in _CLASSES:
            (root / part / shape).mkdir(parents=True)
            for index in range(count):
                encoded = cv2.imencode(".jpg", _draw(shape, random))[1]
                (root / part / shape / f"{index:03}.jpg").write_bytes(encoded.tobytes())


def _draw(shape: str, random: np.random.Generator) -> np.ndarray:
    """A light shape of any colour, size, place and angle, on dark and uneven ground."""
    ground = random.integers(0, 110, (4, 4, 3), np.uint8)
    image = cv2.resize(ground, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    colour = random.integers(140, 256, 3).tolist()
    centre = random.uniform(0.4, 0.6, 2) * _SIDE
    radius, angle = random.uniform(0.22, 0.34) * _SIDE, random.uniform(0, 2 * np.pi)

    def placed(points: np.ndarray) -> np.ndarray:
        turned = points * radius * np.exp(1j * angle)
        return np.round(np.stack([turned.real, turned.imag], axis=-1) + centre).astype(np.int32)

    corners = {"disc": 40, "ring": 40, "square": 4, "triangle": 3}.get(shape)
    if corners:
        lines = placed(np.exp(2j * np.pi * np.arange(corners) / corners))[None]
    elif shape == "cross":
        lines = placed(np.array([[-1, 1], [-1j, 1j]]))
    else:
        lines = placed(np.array([[-0.8 + 1j * level, 0.8 + 1j * level] for level in (-0.6, 0, 0.6)]))
    if shape in ("disc", "square", "triangle"):
        cv2.fillPoly(image, list(lines), colour, cv2.LINE_AA)
    else:
        cv2.polylines(image, list(lines), shape == "ring", colour, 5, cv2.LINE_AA)
    return np.clip(image + random.normal(0, 6, image.shape), 0, 255).astype(np.uint8)
