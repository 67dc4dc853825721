"""What a machine has."""

from __future__ import annotations

import platform
import shutil
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from imgclsmob_tp.runtime import cuda, gpu_faults, machine
from imgclsmob_tp.runtime.logs import versions
from imgclsmob_tp.runtime.tf_import import visible_gpus

_PACKAGES = "imgclsmob-tp tensorflow tensorpack numpy pillow opencv-python-headless"
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "XLA_FLAGS", "TF_XLA_FLAGS", "SLURM_CPUS_PER_TASK")


@dataclass
class Facts:
    system: str
    versions: str
    cores: int
    memory_bytes: int
    shared_memory_bytes: int | None  # free in /dev/shm
    environment: dict[str, str]
    driver_cuda: str | None  # the newest version that it runs
    cudnn: str | None = None
    cards: list[cuda.Card] = field(default_factory=list)  # those that TensorFlow can use
    why_no_gpu: str | None = None
    has_unusable_cards: bool = False


def gather_facts() -> Facts:
    given = psutil.Process().environ()  # as at the start, since OpenCV adds to it
    facts = Facts(
        system=platform.platform(),
        versions=versions("", _PACKAGES),
        cores=machine.cores(),
        memory_bytes=machine.memory_bytes(),
        shared_memory_bytes=None,
        environment={name: given[name] for name in _VARIABLES if name in given},
        driver_cuda=cuda.driver_version(),
    )
    with suppress(OSError):
        facts.shared_memory_bytes = shutil.disk_usage("/dev/shm").free
    if gpus := visible_gpus():
        facts.cards = cuda.cards()[:gpus]
        facts.cudnn = ".".join(map(str, cuda.cudnn_version() or ())) or None
    else:
        facts.why_no_gpu, facts.has_unusable_cards = gpu_faults.why_no_gpu(), _may_have_cards()
    return facts


def _may_have_cards() -> bool:
    try:
        return bool(cuda.cards())
    except cuda.DriverError as error:
        return error.code not in (None, cuda.NO_DEVICE)
