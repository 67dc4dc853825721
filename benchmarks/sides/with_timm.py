"""timm on PyTorch, channels_last."""

from collections.abc import Callable, Iterable
from typing import Any

import timm
import timm.data
import timm.optim
import torch

from sides import tick


def _loader(data: str, batch_size: int, workers: int = 1, **options: Any) -> Iterable[Any]:
    return timm.data.create_loader(
        timm.data.create_dataset("", data),
        224,
        batch_size,
        num_workers=workers,
        persistent_workers=workers > 0,
        device=torch.device("cpu"),
        **options,
    )


def _training_loader(data: str, batch_size: int, **options: Any) -> Iterable[Any]:
    return _loader(data, batch_size, is_training=True, color_jitter=None, interpolation="bilinear", **options)


def _model(name: str, **options: Any) -> torch.nn.Module:
    return timm.create_model(name, **options).to(memory_format=torch.channels_last)


def _computing_in(precision: str) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")


def train(model: str, data: str, classes: int, batch_size: int, precision: str = "fp32") -> None:
    net = _model(model, num_classes=classes)
    optimizer = timm.optim.create_optimizer_v2(net, "nesterov", lr=0.01, weight_decay=1e-4)
    for images, labels in _training_loader(data, batch_size):
        optimizer.zero_grad()
        with _computing_in(precision):
            loss = torch.nn.functional.cross_entropy(net(images.contiguous(memory_format=torch.channels_last)), labels)
        loss.backward()
        optimizer.step()
        tick(batch_size)


@torch.inference_mode()
def evaluate(model: str, data: str, batch_size: int) -> None:
    net = _model(model, pretrained=True).eval()
    for images, _ in _loader(data, batch_size, interpolation="bicubic", crop_pct=0.95):
        net(images.contiguous(memory_format=torch.channels_last)).topk(5)
        tick(batch_size)


@torch.inference_mode()
def call(model: str, batch_size: int, channels_last: bool) -> None:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    net = timm.create_model(model, pretrained=True).eval().to(memory_format=layout)
    images = torch.randn(batch_size, 3, 224, 224).contiguous(memory_format=layout)
    while True:
        tick(len(net(images)))


def embed(data: str, batch_size: int, precision: str = "fp32") -> None:
    """The weights are random, which takes no less time."""
    net = _model("vit_small_patch14_dinov2", img_size=224).eval()
    with _computing_in(precision):
        embed_with(net.forward_features, data, batch_size)


@torch.inference_mode()
def embed_with(tokens_of: Callable[[torch.Tensor], torch.Tensor], data: str, batch_size: int) -> None:
    for images, _ in _loader(data, batch_size, interpolation="bicubic"):
        tokens = tokens_of(images)
        torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        tick(batch_size)


def load(data: str) -> None:
    """Its uint8 batches, before the normalisation that its prefetcher would do on the device."""
    loader = _training_loader(data, 32, workers=0).loader
    while True:
        for _, labels in loader:
            tick(len(labels))
