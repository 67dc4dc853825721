"""Drawn images, and timm's logits for them. Run as a module in the oracles' environment, it writes those logits."""

from pathlib import Path

import numpy as np
from PIL import Image

FILE = Path(__file__).with_suffix(".npz")
MODELS = ("resnet18", "resnet50")


def drawn_images():
    """Patches of many sizes, in shapes whose resize and crop round in each direction."""
    for seed, size in enumerate([(500, 375), (333, 501), (160, 241), (640, 427)]):
        random = np.random.default_rng(seed)
        scales = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (3, 11, 47)]
        layers = [np.asarray(each.resize(size, Image.Resampling.NEAREST)) for each in scales]
        yield Image.fromarray(np.average(layers, axis=0, weights=[3, 2, 1]).astype(np.uint8))


def timms_logits(name):
    import timm
    import torch

    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([transform(image) for image in drawn_images()])).numpy()


if __name__ == "__main__":
    np.savez_compressed(FILE, **{name: timms_logits(name) for name in MODELS})
