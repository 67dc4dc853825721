"""A heat map laid over its image. Loads without TensorFlow."""

import cv2
import numpy as np
from PIL import Image

_MOST_OPACITY = 0.65
_BLUR = 0.7  # in patches. It moves the peak from the centre of one patch to the middle of the defect
_RED_FROM = 1.25  # times the threshold. The map of a good part so stays cool


def overlay(image: np.ndarray, heat: np.ndarray) -> Image.Image:
    """From the plain image where the heat is 0, through blue and yellow, to red where it is 1."""
    colours = cv2.applyColorMap(np.round(255 * (0.15 + 0.75 * heat)).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    opacity = _MOST_OPACITY * np.minimum(1, 2.5 * heat)[..., None]
    return Image.fromarray(np.round(image[..., :3] * (1 - opacity) + colours * opacity).astype(np.uint8))


def defect_heat(distances: np.ndarray, size: tuple[int, int], threshold: float) -> np.ndarray:
    """From 0 up to 1 for each pixel of an image of that height and width, from its patches' distances."""
    usual, tiny = float(np.median(distances)), float(np.finfo(np.float32).tiny)
    above = (distances - usual).clip(0).astype(np.float32)
    cells = np.square(above / max(float(above.max()), _RED_FROM * threshold - usual, tiny))
    down, across = _BLUR * np.divide(size, cells.shape)
    spread = cv2.GaussianBlur(cv2.resize(cells, size[::-1]), (0, 0), sigmaX=across, sigmaY=down)
    return (spread / max(float(spread.max()), tiny) * cells.max()).clip(0, 1)


def defect_picture(image: np.ndarray, distances: np.ndarray, threshold: float) -> Image.Image:
    """A one-class model's input, in red where it is least like any good part."""
    return overlay(image, defect_heat(distances, image.shape[:2], threshold))
