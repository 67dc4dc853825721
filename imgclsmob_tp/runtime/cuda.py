"""What NVIDIA's libraries say about this machine. Asking them opens no context on any card."""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

NO_DEVICE = 100  # the error of a sound driver that finds no card
COMPILATION_SECONDS = 3600  # how long a first step may compile. TensorFlow warns of "30 minutes or longer" for PTX

_MAJOR_CAPABILITY, _MINOR_CAPABILITY = 75, 76  # the numbers of these attributes, in cuda.h
_LIBRARIES = ("cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn")  # without one, TensorFlow lists no GPU


class DriverError(Exception):
    """The driver did not start. `code` is cuInit's, or None if there is no driver."""

    def __init__(self, code: int | None, name: str = "") -> None:
        super().__init__(f"CUDA error {code}, {name}" if code else "there is no NVIDIA driver (libcuda.so.1)")
        self.code = code


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory_bytes: int

    @property
    def needs_ptx(self) -> bool:
        """Whether it is newer than all that TensorFlow has kernels for, so that the driver must compile them."""
        built = re.findall(r"\d+", _built_with("TF_CUDA_COMPUTE_CAPABILITIES"))
        return bool(built) and self.capability[0] > max(map(int, built)) // 10


def cards() -> list[Card]:
    """The visible ones. Raises DriverError."""
    driver, found = _started_driver(), []
    for number in range(_number(driver, "cuDeviceGetCount")):
        card = _number(driver, "cuDeviceGet", number)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        driver.cuDeviceGetName(name, len(name), card)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), card)
        major, minor = (
            _number(driver, "cuDeviceGetAttribute", part, card) for part in (_MAJOR_CAPABILITY, _MINOR_CAPABILITY)
        )
        found.append(Card(name.value.decode(errors="replace"), (major, minor), memory.value))
    return found


def has_cards() -> bool:
    try:
        return bool(cards())
    except DriverError:
        return False


def visible_names(count: int) -> list[str]:
    """How CUDA_VISIBLE_DEVICES would name each of the visible cards."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    return given.replace(",", " ").split()[:count] if given else [str(number) for number in range(count)]


def driver_version() -> str | None:
    """The newest CUDA that the driver runs."""
    driver = _library("libcuda.so.1")
    version = _number(driver, "cuDriverGetVersion") if driver else 0
    return f"{version // 1000}.{version % 1000 // 10}" if version else None


def missing_libraries() -> list[str]:
    """Ask once TensorFlow has listed its devices, since only it knows where pip puts them."""
    return [_file_name(name) for name in _LIBRARIES if not _library(_file_name(name))]


def cudnn_version() -> tuple[int, int] | None:
    """That which TensorFlow has loaded."""
    if cudnn := _library(_file_name("cudnn")):
        version = cudnn.cudnnGetVersion()
        return version // 10000, version % 10000 // 100
    return None


def least_cudnn_version() -> tuple[int, ...]:
    """That which TensorFlow was built with."""
    return tuple(int(_built_with(f"CUDNN_{part}") or 0) for part in ("MAJOR", "MINOR"))


def is_cuda_build() -> bool:
    return bool(_built_with("TF_CUDA_VERSION"))


def _started_driver() -> ctypes.CDLL:
    driver = _library("libcuda.so.1")
    if driver is None:
        raise DriverError(None)
    if code := driver.cuInit(0):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(code, ctypes.byref(name))
        raise DriverError(code, (name.value or b"unknown").decode())
    return driver


def _number(library: ctypes.CDLL, function: str, *arguments: int) -> int:
    """What a function writes to its first argument."""
    value = ctypes.c_int()
    library[function](ctypes.byref(value), *arguments)
    return value.value


def _library(file_name: str) -> ctypes.CDLL | None:
    with suppress(OSError):
        return ctypes.CDLL(file_name)
    return None


def _file_name(library: str) -> str:
    return f"lib{library}.so.{_built_with(f'TF_{library.upper()}_VERSION')}"


def _built_with(macro: str) -> str:
    """From the headers in TensorFlow's wheel. Its `get_build_info` has no versions."""
    spec = find_spec("tensorflow")
    headers = Path((spec and spec.origin) or "tensorflow").with_name("include") / "third_party" / "gpus"
    for path in (headers / "cuda" / "cuda_config.h", headers / "cudnn" / "include" / "cudnn_version.h"):
        if path.is_file() and (match := re.search(rf"#define {macro} (.*)", path.read_text())):
            return match[1].strip('" ')
    return ""
