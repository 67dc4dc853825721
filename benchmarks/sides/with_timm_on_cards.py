"""timm as its train.py runs with --amp --channels-last --torchcompile: a process for each card, joined by DDP."""

from collections.abc import Callable
from pathlib import Path

import timm
import timm.data
import timm.optim
import torch

from sides import tick

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def train(model: str, batch_size: int, precision: str, num_gpus: int, kind: str = "cuda", size: int = 224) -> None:
    """`kind` may be cpu, to try it out."""
    torch.multiprocessing.spawn(_train, (model, batch_size, precision, num_gpus, kind, size), nprocs=num_gpus)


def _train(rank: int, model: str, batch_size: int, precision: str, ranks: int, kind: str, size: int) -> None:
    device = torch.device(kind, rank if kind == "cuda" else None)
    if kind == "cuda":
        torch.cuda.set_device(device)
    if ranks > 1:
        meeting = Path("ranks").absolute().as_uri()
        torch.distributed.init_process_group("nccl" if kind == "cuda" else "gloo", meeting, rank=rank, world_size=ranks)
    step = training_step(model, precision, device)
    batch = torch.randint(256, (batch_size, 3, size, size), dtype=torch.uint8), torch.randint(1000, (batch_size,))
    # timm's own prefetcher copies the next batch on another stream, and normalises it on the card.
    batches = [[part.pin_memory() if kind == "cuda" else part for part in batch]] * 10**6
    for number, (images, labels) in enumerate(timm.data.loader.PrefetchLoader(batches, device=device), start=1):
        loss = step(images, labels)
        if number % 4 == 0:  # waiting for every step would leave the card idle between them
            loss.item()
            if rank == 0:
                tick(4 * batch_size * ranks)


def training_step(model: str, precision: str, device: torch.device) -> Callable[..., torch.Tensor]:
    """From normalised images and labels to the loss, with Nesterov's update."""
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    net = timm.create_model(model).to(device, memory_format=torch.channels_last)
    optimizer = timm.optim.create_optimizer_v2(net, "nesterov", lr=0.01, weight_decay=1e-4)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    if torch.distributed.is_initialized():
        net = torch.nn.parallel.DistributedDataParallel(net, device_ids=[device] if device.type == "cuda" else None)
    net = torch.compile(net)

    def step(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(device.type, _TYPES[precision], enabled=precision != "fp32"):
            loss = torch.nn.functional.cross_entropy(net(images.contiguous(memory_format=torch.channels_last)), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    return step
