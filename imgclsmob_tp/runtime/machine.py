"""The cores and memory that this process may use, within its container's limits."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import psutil

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted

_CGROUP = Path("/sys/fs/cgroup")
_MAX_DEFAULT_WORKERS = 64
_LEAST_CORES_A_GPU = 2


def check_system() -> None:
    """The loader and the locks use Linux's system calls. Without this, the first of them would end in a traceback."""
    remedies = {"Windows": " On Windows, install it in WSL 2.", "Darwin": " On macOS, install it in a Linux container."}
    if platform.system() != "Linux":
        raise UserError(f"imgclsmob-tp needs Linux.{remedies.get(platform.system(), '')}")


def cores() -> int:
    count = len(os.sched_getaffinity(0))
    for folder in _own_cgroups():
        with suppress(OSError, ValueError):
            quota, period = map(int, (folder / "cpu.max").read_text().split())
            count = min(count, math.ceil(quota / period))
    return count


def worker_count(asked: int | None) -> int:
    """How many loader processes to start."""
    return min(cores(), _MAX_DEFAULT_WORKERS) if asked is None else asked


def too_few_cores(gpus: int) -> str | None:
    """A warning, if they are so few that the job was most likely started wrongly."""
    if (count := cores()) >= _LEAST_CORES_A_GPU * gpus:
        return None
    return (
        f"This job has only {counted(count, 'core')} to load images for {counted(gpus, 'GPU')}, which "
        'will wait for data. Give it more. Under Slurm, srun needs its own --cpus-per-task="$SLURM_CPUS_PER_TASK".'
    )


def memory_bytes() -> int:
    limit = psutil.virtual_memory().total
    for path in [_CGROUP / "memory/memory.limit_in_bytes", *(folder / "memory.max" for folder in _own_cgroups())]:
        with suppress(OSError, ValueError):
            limit = min(limit, int(path.read_text()))
    return limit


def check_memory(batch_size: int, needed: int) -> None:
    """Refuse a batch whose least need is above the machine's memory: the kernel would kill the run unheard."""
    if needed > (available := memory_bytes()):
        raise UserError(
            f"--batch-size {batch_size} needs at least {needed / 2**30:.1f} GiB, and this machine has "
            f"{available / 2**30:.1f} GiB. Lower --batch-size or --input-size."
        )


def _own_cgroups() -> list[Path]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                return [_CGROUP / folder for folder in (group, *group.parents)]
    return []


def give_back_freed_memory() -> None:
    """glibc keeps what building and optimising a graph freed, and TensorFlow's tensors never use it."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
