"""Loads the kernel library, and calls it with tensors' addresses."""

import ctypes
import functools
import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import torch

from rs_plugins.errors import InputError, InstallError

REBUILD = "run `pip install --force-reinstall --no-deps --no-cache-dir .` in the rs-plugins folder"
DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}

Argument = torch.Tensor | ctypes.Structure | int | float | None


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


def has_cuda_kernels() -> bool:
    return hasattr(library(), "rs_cuda_overlaps")


@functools.cache
def _ask(question: str) -> int:
    answer = ctypes.c_int64()
    getattr(library(), question)(ctypes.byref(answer))
    return answer.value


def cpu_has_bfloat16() -> bool:
    return bool(_ask("rs_has_bfloat16"))


def vector_widths() -> list[int]:
    """The widths, in bits, that this processor can run."""
    return [bits for bits in (128, 256, 512) if bits <= _ask("rs_widest_vector")]


def vector_bits() -> int:
    """The width in use: the widest, unless ``RS_PLUGINS_VECTOR_BITS`` names another."""
    chosen = os.environ.get("RS_PLUGINS_VECTOR_BITS")
    if not chosen:
        return _ask("rs_widest_vector")
    if chosen not in map(str, vector_widths()):
        raise InputError(f"RS_PLUGINS_VECTOR_BITS is {chosen}; choose from {vector_widths()}.")
    return int(chosen)


def run(kernel: str, like: torch.Tensor, *arguments: Argument) -> None:
    """Run a kernel for the device and dtype of ``like``. Tensors must be dense, and there."""
    if not like.is_cuda:
        launch = Launch(torch.get_num_threads(), vector_bits())
        call(library(), f"rs_cpu_{kernel}", launch, DTYPE_CODES[like.dtype], *arguments)
        return
    if not has_cuda_kernels():
        raise InstallError(
            "Got a CUDA tensor, but rs-plugins was built without nvcc. "
            f"Put nvcc on PATH and {REBUILD}."
        )
    with torch.cuda.device(like.device):
        launch = Launch(1, 0, like.device.index, torch.cuda.current_stream().cuda_stream)
        call(library(), f"rs_cuda_{kernel}", launch, DTYPE_CODES[like.dtype], *arguments)


def call(kernels: ctypes.CDLL, symbol: str, *arguments: Argument) -> None:
    function = getattr(kernels, symbol)
    function.restype = ctypes.c_char_p
    failure = function(*map(_as_c, arguments))
    if failure:
        raise RuntimeError(f"{symbol} failed: {failure.decode()}")


def _as_c(argument: Argument) -> object:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return None if argument is None else ctypes.c_int64(argument)


def uses_cuda_kernels(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


def cuda_workspace(like: torch.Tensor, size: int) -> torch.Tensor | None:
    """Scratch memory from torch's allocator. CPU kernels allocate their own."""
    return like.new_empty(size, dtype=torch.uint8) if uses_cuda_kernels(like) else None
