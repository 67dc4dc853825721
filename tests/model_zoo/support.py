"""A transformer small enough to save and train in a moment."""

from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo

SMALL = {"width": 16, "depth": 1, "heads": 2, "mlp_width": 32, "patch": 8, "grid": 2}
INFO = ModelInfo("vit_tiny_patch16_224", ("blue", "green", "red"), Preprocessing((16, 16), 1.0, "bicubic"), SMALL)
