"""Loads the kernels' library, and calls it with arrays' addresses."""

import ctypes
import functools
import os
import platform
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from rs_plugins.errors import InputError, InstallError

REBUILD = "run `pip install --force-reinstall --no-deps --no-cache-dir .` in the rs-plugins folder"
NO_CUDA_KERNELS = (
    "torch sees a GPU, but rs-plugins was built without nvcc. Run `make clean install`, which "
    f"fetches one; or put nvcc on PATH and {REBUILD}."
)
FLOAT32, FLOAT64, BFLOAT16, FLOAT16 = range(4)


class Launch(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        ("vector_bits", ctypes.c_int64),
        ("device", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
    )


@functools.cache
def library() -> ctypes.CDLL:
    candidates = (Path(__file__).with_name("_kernels" + suffix) for suffix in EXTENSION_SUFFIXES)
    path = next((path for path in candidates if path.exists()), None)
    if path is None:
        raise InstallError(f"The native ops are not built. With a C++ compiler at hand, {REBUILD}.")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(
            f"The native ops do not load ({error}). To rebuild, {REBUILD}."
        ) from None


@functools.cache
def has_cuda_kernels() -> bool:
    return hasattr(library(), "rs_cuda_overlaps")


@functools.cache
def _ask(question: str) -> int:
    answer = ctypes.c_int64()
    getattr(library(), question)(ctypes.byref(answer))
    return answer.value


def cpu_has_bfloat16() -> bool:
    return bool(_ask("rs_has_bfloat16"))


def default_threads() -> int:
    """OpenMP's default: ``OMP_NUM_THREADS``, or else the processors that this process may use."""
    return _ask("rs_default_threads")


def vector_widths() -> list[int]:
    """The widths, in bits, that this processor can run."""
    return [bits for bits in (128, 256, 512) if bits <= _ask("rs_widest_vector")]


@functools.cache
def vector_bits() -> int:
    """The width in use: the widest, unless ``RS_PLUGINS_VECTOR_BITS`` names another."""
    chosen = os.environ.get("RS_PLUGINS_VECTOR_BITS")
    if not chosen:
        return _ask("rs_widest_vector")
    if chosen not in map(str, vector_widths()):
        raise InputError(f"RS_PLUGINS_VECTOR_BITS is {chosen}; choose from {vector_widths()}.")
    return int(chosen)


# The arguments of each kernel after its launch and dtype, as ops/ declares them: `i` is an int64,
# `d` a double, `p` an address, and `s` a structure that is passed by its address.
SIGNATURES = dict(
    overlaps="iiipipip",
    nms="ippidpp",
    match="iipipids",
    iou_gradient="pppipp",
    roi_align="sppp",
    roi_align_backward="sppp",
    deform_columns="spppp",
    deform_columns_backward="spppppp",
    soft_cascade="piipppidiip",
)


class _ByAddress:
    from_param = staticmethod(ctypes.byref)


_C_TYPES = dict(i=ctypes.c_int64, d=ctypes.c_double, p=ctypes.c_void_p, s=_ByAddress)
# What ops/cpu/runtime.h and CUDA's runtime both return when an allocation fails.
_OUT_OF_MEMORY = b"out of memory"


@functools.cache
def _function(kernels: ctypes.CDLL, device: str, kernel: str) -> Any:
    function: Any = kernels[f"rs_{device}_{kernel}"]
    function.restype = ctypes.c_char_p
    function.argtypes = [ctypes.POINTER(Launch), *(_C_TYPES[it] for it in "i" + SIGNATURES[kernel])]
    return function


def call(kernels: ctypes.CDLL, device: str, kernel: str, *arguments: Any) -> None:
    """Run a kernel for the device ``cpu`` or ``cuda``. Addresses are given as integers."""
    if failure := _function(kernels, device, kernel)(*arguments):
        kind = MemoryError if failure == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"The {device} kernel {kernel} failed: {failure.decode()}")


def keep_freed_memory() -> bool:
    """Have glibc keep freed blocks, instead of faulting each large one in again page by page.

    This lasts for the whole process, so only a command or a training script may ask for it.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    return True
