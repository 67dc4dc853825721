"""ONNX files in onnxruntime, on one thread: ours, and PyTorch's export of the same timm network."""

import numpy as np
import onnxruntime

from sides import tick

SIDE = 224


def export_ours(model: str, path: str) -> None:
    """The weights are random, which takes no less time."""
    from imgclsmob_tp import Config, export
    from model_zoo import get_model

    net, random = get_model(model, num_classes=1000, in_size=SIDE, seed=0), np.random.default_rng(0)
    for variable in net.variables:  # some start at zero or one, and an exporter may leave those out
        variable.assign_add(random.normal(0, 0.01, variable.shape).astype(np.float32))
    net.save("model.safetensors")
    export(Config(resume="model.safetensors"), "onnx", path)
    tick(0)


def export_timm(model: str, path: str) -> None:
    """With an open batch size, like ours. Its input is already normalised, which ours has to do."""
    import timm
    import torch

    net = timm.create_model(model, num_classes=1000, **({"img_size": SIDE} if "vit" in model else {})).eval()
    for parameter in net.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    images = (torch.zeros(2, 3, SIDE, SIDE),)
    torch.onnx.export(net, images, path, dynamic_shapes=({0: "batch"},), external_data=False, verbose=False)
    tick(0)


def run(path: str, batch_size: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (wanted,) = session.get_inputs()
    pixels = np.random.default_rng(0).integers(0, 256, (batch_size, *wanted.shape[1:]), np.uint8)
    images = pixels if "uint8" in wanted.type else (pixels.astype(np.float32) - 128) / 64
    while True:
        session.run(None, {wanted.name: images})
        tick(batch_size)
