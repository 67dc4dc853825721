"""What this machine's processor can do. Loads without TensorFlow."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def processor() -> tuple[str, str]:
    """Its maker, and its widest vectors."""
    maker = re.search(r"vendor_id\s*: (\w+)", _description())
    vectors = re.search(r"\bavx512f\b", _description()) or re.search(r"\bavx2\b", _description())
    return (maker[1], vectors[0]) if maker and vectors else ("", "")


@cache
def has_bfloat16() -> bool:
    return "avx512_bf16" in _description().split()


@cache
def has_vnni() -> bool:
    """Whether it sums products of 8-bit integers in 32 bits. Without that, x86 sums pairs of them in 16."""
    return not {"avx512_vnni", "avx_vnni"}.isdisjoint(_description().split())


@cache
def _description() -> str:
    with suppress(OSError):
        return Path("/proc/cpuinfo").read_text()
    return ""
