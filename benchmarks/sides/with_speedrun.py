"""The method of the CIFAR-10 speedrun (Jordan, arXiv:2404.00498, and its Muon variant), in float32 PyTorch."""

import zipfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

EPOCHS, BATCH, SHIFT, SMOOTHING = 8, 250, 2, 0.2
MUON_RATE, MUON_MOMENTUM, NEWTON_SCHULZ_STEPS = 0.24, 0.6, 3
SHIFT_RATE, HEAD_RATE, MOMENTUM, DECAY = 0.053, 0.67, 0.85, 2e-6 * BATCH  # for a loss that is summed over the batch
FIRST_BIAS_EPOCHS = 3  # after them, the backward pass stops before the largest maps
WIDTHS = (24, 64, 256, 256)


def _read(archive: zipfile.ZipFile, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    names = [name for name in archive.namelist() if name.startswith(f"{part}/") and not name.endswith("/")]
    pixels = np.stack([Image.open(archive.open(name)).convert("RGB") for name in names])
    _, labels = np.unique([PurePosixPath(name).parent.name for name in names], return_inverse=True)
    return torch.tensor(pixels).permute(0, 3, 1, 2).float(), torch.tensor(labels)


def _network(images: torch.Tensor, classes: int) -> nn.Sequential:
    def convolution(inputs: int, outputs: int) -> nn.Module:
        layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.dirac_(layer.weight.data[:inputs])
        return layer

    def norm(width: int) -> list[nn.Module]:
        layer = nn.BatchNorm2d(width, momentum=0.4)
        layer.weight.requires_grad_(False)
        return [layer, nn.GELU()]

    patches = functional.unfold(images, 2).transpose(1, 2).flatten(0, 1)
    variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters, whiten = (axes * (variances + 5e-4).rsqrt()).T.reshape(-1, 3, 2, 2), nn.Conv2d(3, WIDTHS[0], 2)
    whiten.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    layers, head = [whiten, nn.GELU()], nn.Linear(WIDTHS[-1], classes, bias=False)
    for inputs, width in pairwise(WIDTHS):
        layers += [convolution(inputs, width), nn.MaxPool2d(2), *norm(width), convolution(width, width), *norm(width)]
    head.weight.data /= head.weight.data.std()
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), head).to(memory_format=torch.channels_last)


def _muon(kernels: list[nn.Parameter]) -> Callable[[float], None]:
    averages = [torch.zeros_like(kernel) for kernel in kernels]

    @torch.no_grad()
    def step(rate: float) -> None:
        for kernel, average in zip(kernels, averages, strict=True):
            x = (kernel.grad + MUON_MOMENTUM * average.mul_(MUON_MOMENTUM).add_(kernel.grad)).flatten(1)
            x = x / x.norm()
            for _ in range(NEWTON_SCHULZ_STEPS):
                gram = x @ x.T
                x = torch.addmm(x, 2.0315 * gram @ gram - 4.775 * gram, x, beta=3.4445)
            kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(x.view_as(kernel), alpha=rate)

    return step


def race(data: str, seed: int) -> None:
    """Like ours, it validates after each epoch. The last line has the last error."""
    torch.manual_seed(seed)
    with zipfile.ZipFile(data) as archive:
        (images, labels), (val_images, val_labels) = _read(archive, "train"), _read(archive, "val")
    deviation, mean = torch.std_mean(images, (0, 2, 3), keepdim=True)
    images, val_images = (images - mean) / deviation, (val_images - mean) / deviation
    net = _network(images, int(labels.max()) + 1)
    trained = [each for each in net.parameters() if each.requires_grad]
    groups = [
        {"params": [each for each in trained if each.ndim == rank], "lr": rate, "weight_decay": DECAY / rate}
        for rank, rate in ((1, SHIFT_RATE), (2, HEAD_RATE))
    ]
    sgd, muon = torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=True), _muon([p for p in trained if p.ndim == 4])
    steps = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.LinearLR(sgd, 1, 0, EPOCHS * steps)
    padded, is_mirrored, side = functional.pad(images, 4 * [SHIFT], "reflect"), torch.rand(len(images)) < 0.5, 32

    def logits(batch: torch.Tensor) -> torch.Tensor:
        return net(batch.contiguous(memory_format=torch.channels_last)) / WIDTHS[-1]

    for epoch in range(EPOCHS):
        corners, is_mirrored = torch.randint(2 * SHIFT + 1, (len(images), 2)).tolist(), ~is_mirrored
        crops = torch.stack([each[:, y : y + side, x : x + side] for each, (y, x) in zip(padded, corners, strict=True)])
        crops[is_mirrored] = crops[is_mirrored].flip(-1)
        net.train()[0].bias.requires_grad_(epoch < FIRST_BIAS_EPOCHS)
        for step, rows in enumerate(torch.randperm(len(images)).split(BATCH)[:steps], epoch * steps):
            net.zero_grad()
            functional.cross_entropy(
                logits(crops[rows]), labels[rows], reduction="sum", label_smoothing=SMOOTHING
            ).backward()
            muon(MUON_RATE * (1 - step / (EPOCHS * steps)))
            sgd.step()
            schedule.step()
        net.eval()
        with torch.inference_mode():
            answers = torch.cat([logits(batch).argmax(1) for batch in val_images.split(BATCH)])
    print("error", (answers != val_labels).float().mean().item(), flush=True)
