"""Stand-in CUDA libraries, with which the stock TensorFlow wheel sees eight A100s.

Its real placer, optimizers, collectives and XLA compiler run. Copies are real and kernels do nothing, so all values are
garbage: the stand-ins show placement and plumbing, never accuracy or speed. They lie where pip would put NVIDIA's
libraries, beside a linked copy of TensorFlow, which has to find them by its own RUNPATH.

    python -m tests.gpu.stand_ins FOLDER COMMAND...

builds them in FOLDER, and runs the command on them. These variables change them:

    STAND_IN_CARDS        the number of cards
    STAND_IN_CAPABILITY   their major compute capability
    STAND_IN_INIT_ERROR   the error that cuInit gives
    STAND_IN_CUDNN_MINOR  cuDNN's minor version
    STAND_IN_NCCL_FAILS   1 makes NCCL fail to start
    STAND_IN_EVENTS       a file that gets a line for each context, request for memory, all-reduce and kind of product
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

SOURCES = Path(__file__).with_name("cuda")
TENSORFLOW = Path(find_spec("tensorflow").origin).parent
HEADERS = TENSORFLOW / "include"
NVML_NOT_SUPPORTED = 3

# A library's source, TensorFlow's list of the functions that it may look up there, and what those without source give.
LIBRARIES = {
    "driver/libcuda.so.1": ("driver.c", "cuda", 0),
    "nvidia/cuda_runtime/lib/libcudart.so.12": ("runtime.c", "cudart", 0),
    "nvidia/cudnn/lib/libcudnn.so.9": ("cudnn.c", "cudnn", 0),
    "nvidia/cublas/lib/libcublas.so.12": ("cublas.c", "cublas", 0),
    "nvidia/cublas/lib/libcublasLt.so.12": ("cublas.c", "cublasLt", 0),
    "nvidia/nccl/lib/libnccl.so.2": ("nccl.c", "nccl", 0),
    "driver/libnvidia-ml.so.1": ("nvml.c", "nvml", NVML_NOT_SUPPORTED),
}
ONLY_OPENED = (
    "nvidia/cufft/lib/libcufft.so.11",
    "nvidia/cusolver/lib/libcusolver.so.11",
    "nvidia/cusparse/lib/libcusparse.so.12",
)


def build(folder):
    if not (folder / "tensorflow").exists():
        link_packages(folder)
    for name, (source, listing, status) in LIBRARIES.items():
        functions = set(re.findall(r'"(\w+)"', (HEADERS / f"xla/tsl/cuda/{listing}.inc").read_text()))
        # In assembly, since a compiler takes seconds over some thousand functions.
        aliases = "".join(f".weak {function}\\n.set {function}, fallback\\n" for function in sorted(functions))
        compile_library(folder / name, f'long fallback(void) {{ return {status}; }}\nasm("{aliases}");', source)
    for name in ONLY_OPENED:
        compile_library(folder / name, "")
    return folder


def link_packages(folder):
    """TensorFlow's folders are made anew, since its RUNPATH leads out of a linked folder to the real one's parent."""
    shutil.copytree(
        TENSORFLOW, folder / "tensorflow", ignore=shutil.ignore_patterns("include"), copy_function=os.symlink
    )
    (folder / "tensorflow/include").symlink_to(HEADERS)
    (folder / "nvidia").mkdir()
    (folder / "nvidia/cuda_nvcc").symlink_to(TENSORFLOW.with_name("nvidia") / "cuda_nvcc")


def compile_library(path, code, *sources):
    path.parent.mkdir(parents=True, exist_ok=True)
    includes = [f"-I{HEADERS}/third_party/gpus/{library}/include" for library in ("cuda", "cudnn")]
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f"-Wl,-soname,{path.name}", *includes]
    files = [SOURCES / source for source in sources]
    subprocess.run(["gcc", *flags, "-o", path, *files, "-x", "c", "-"], input=code, text=True, check=True)


def environment(folder):
    """What a process needs to use them. Autotuning would compare the results of kernels."""
    return {
        "LD_LIBRARY_PATH": "",
        "LD_PRELOAD": " ".join(map(str, (folder / "driver").iterdir())),  # the driver is the system's, not pip's
        "PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])]),
        "TF_JIT_CACHE_DIR": str(folder),  # each session would compile the same few kernels for seconds
        "TF_CUDNN_USE_AUTOTUNE": "0",
        "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer=",
    }


class Copies(NamedTuple):
    """How many there have been in this process, and their bytes."""

    to_cards: int
    bytes_to_cards: int
    from_cards: int
    bytes_from_cards: int
    on_cards: int  # between two, or within one
    bytes_on_cards: int

    @classmethod
    def so_far(cls):
        return cls(*(ctypes.c_int64 * len(cls._fields)).in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in_copies"))

    def since(self, earlier):
        return Copies(*np.subtract(self, earlier).tolist())


def events(path, kind):
    """The numbers on each line of that kind: first the card or rank, and then the bytes or values."""
    lines = map(str.split, Path(path).read_text().splitlines() if Path(path).exists() else [])
    return [tuple(map(int, numbers)) for word, *numbers in lines if word == kind]


if __name__ == "__main__":
    target, *command = sys.argv[1:]
    os.execvpe(command[0], command, os.environ | environment(build(Path(target).resolve())))
