"""Why the GPUs do not work, and what to do about it. TensorFlow says so only in a log that is otherwise noise."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress

from imgclsmob_tp.runtime import cuda
from imgclsmob_tp.runtime.errors import how_to_install
from imgclsmob_tp.runtime.logs import log

_INSTALL = f"{how_to_install('cuda')}."
_DRIVER_REMEDIES = {
    None: "If this machine has a GPU, install the driver, or start the container with --gpus all.",
    34: "This libcuda is the toolkit's stub: take its stubs folder out of LD_LIBRARY_PATH.",
    cuda.NO_DEVICE: "The driver finds no card: check nvidia-smi, and that the job or container was given one.",
    802: "Cards on an NVSwitch need NVIDIA's Fabric Manager, of the driver's own version: "
    "sudo systemctl start nvidia-fabricmanager.",
    803: "The driver's library and kernel module are of different versions: reboot after a driver update, and take any "
    "cuda/compat folder out of LD_LIBRARY_PATH.",
    804: "These cards cannot use CUDA's forward compatibility: take cuda/compat out of LD_LIBRARY_PATH, or update the "
    "driver.",
}
_NO_CUDA_ON_ARM = (
    "The driver finds a card, but PyPI's TensorFlow for ARM processors (aarch64) has no CUDA, and the cuda extra "
    "cannot add it. Use a TensorFlow that was built with CUDA for this processor, or an x86-64 machine."
)
_FOR_A_NEW_CARD = "Use a TensorFlow that was built for this card, or an older card."
_ANY_DRIVER_REMEDY = "Check nvidia-smi, and dmesg for lines with NVRM. A reboot often mends it."

# That it ignores a card is mere information to TensorFlow.
_LOG_LINE = re.compile(r"^(?:[WEF]|I(?=.*\] Ignoring))\d{4} [\d:.]+ +\d+ \S+\] (.*)", re.MULTILINE)
_HARMLESS = re.compile("cancelled|ALLOW_GROWTH|oneDNN")  # any run says these
_USE_A_CARD = "import tensorflow as tf; x = tf.ones((1, 4, 4, 1)); tf.nn.conv2d(x, x[0, ..., None], 1, 'SAME').numpy()"
_MOST_SECONDS = 60


def why_no_gpu() -> str:
    """The cause and its remedy, for when TensorFlow has listed none."""
    try:
        cuda.cards()
    except cuda.DriverError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if error.code == cuda.NO_DEVICE and visible is not None:
            return f"CUDA_VISIBLE_DEVICES is {visible!r}, which names no card of this machine. Correct or unset it."
        return f"CUDA did not start: {error}. {_DRIVER_REMEDIES.get(error.code, _ANY_DRIVER_REMEDY)}"
    if not cuda.is_cuda_build() and platform.machine() == "aarch64":
        return _NO_CUDA_ON_ARM
    if not cuda.is_cuda_build():
        return f"The driver finds a card, but this TensorFlow was built without CUDA. Uninstall it. {_INSTALL}"
    if missing := cuda.missing_libraries():
        return f"The driver finds a card, but TensorFlow cannot load {', '.join(missing)}. {_INSTALL}"
    return f"The driver finds a card, which TensorFlow leaves out. {_in_tensorflows_words()}"


def explain(message: str) -> str | None:
    """The cause and remedy of a TensorFlow error, if it is one of NVIDIA's libraries."""
    if re.search(r"No DNN|DNN library|DNN support|CUDNN_STATUS_(NOT_INIT|SUBLIB)", message):
        return old_cudnn() or f"cuDNN did not start. {_in_tensorflows_words()}"
    if re.search("CUDA_ERROR_INVALID_(PTX|HANDLE)", message) and (card := new_card()):
        return f"The GPU failed: {gist(message)} {_lacks_kernels(card)}. {_FOR_A_NEW_CARD}"
    if re.search(r"libdevice|ptxas|PTX compilation", message):
        return f"TensorFlow cannot compile for the GPU without CUDA's ptxas and libdevice: {gist(message)} {_INSTALL}"
    if re.search("determinis", message, re.IGNORECASE):
        return f"This network cannot be trained repeatably in this way: {gist(message)} Give --no-deterministic."
    if "NCCL" in message:
        return f"NCCL failed: {gist(message)} NCCL_DEBUG=WARN shows why, and --all-reduce ring does without it."
    if re.search(r"CUDA_ERROR_|CUDNN_STATUS_|CUBLAS_STATUS_|cudaError|CUDA (runtime|driver)", message):
        return f"The GPU failed: {gist(message)} imgclsmob-tp doctor tests each card."
    return None


def old_cudnn() -> str | None:
    found, least = cuda.cudnn_version(), cuda.least_cudnn_version()
    if found is None or found >= least:
        return None
    return (
        f"cuDNN {found[0]}.{found[1]} is too old: this TensorFlow needs {least[0]}.{least[1]} or later. {_INSTALL} "
        "If LD_LIBRARY_PATH has a folder with another cuDNN, take it out."
    )


def slow_start(count: int) -> str | None:
    """A warning, if one of the first `count` cards is newer than TensorFlow's kernels."""
    if (card := new_card(count)) is None:
        return None
    return (
        f"{_lacks_kernels(card)}, so the driver first compiles them from PTX, which can take 30 minutes. "
        "To do so only once, keep ~/.nv between runs and set CUDA_CACHE_MAXSIZE=4294967296. The compilation may "
        "also fail: users of Blackwell cards report CUDA_ERROR_INVALID_PTX and CUDA_ERROR_INVALID_HANDLE."
    )


def new_card(count: int | None = None) -> cuda.Card | None:
    """The first card that TensorFlow has no kernels for, among the first `count` or among all."""
    with suppress(cuda.DriverError):
        return next((card for card in cuda.cards()[:count] if card.needs_ptx), None)
    return None


def _lacks_kernels(card: cuda.Card) -> str:
    major, minor = card.capability
    return f"This TensorFlow has no kernels for the {card.name} (compute capability {major}.{minor})"


def problems_in(tensorflows_log: str) -> list[str]:
    """Its warnings and errors, once each."""
    return [line for line in dict.fromkeys(_LOG_LINE.findall(tensorflows_log)) if not _HARMLESS.search(line)]


def _in_tensorflows_words() -> str:
    """A process's log level is fixed at its start, so another one meets the fault again, with the log on."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    environment["CUDA_VISIBLE_DEVICES"] = cuda.visible_names(1)[0]
    with suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-P", "-c", _USE_A_CARD]
        done = subprocess.run(command, env=environment, capture_output=True, errors="replace", timeout=_MOST_SECONDS)
        log.debug("%s", done.stderr)
        if problems := problems_in(done.stderr):
            return f"TensorFlow says: {' '.join(map(gist, problems[:3]))}"
    return "TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own messages."


def gist(message: str) -> str:
    """Its first line that says something, without the graph's nodes and Python's stack."""
    lines = (re.sub(r"^\(\d+\) ", "", line.strip()) for line in message.splitlines())
    chatter = ("Graph execution error", "Detected at node", "From /job", "File ", "Node: ", "[[")
    telling = (line for line in lines if line and not line.startswith(chatter) and "root error" not in line)
    return next(telling, "")[:300].rstrip(".") + "."
