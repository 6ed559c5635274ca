"""Calls the C++ and CUDA kernels with torch tensors."""

import ctypes

import torch
from torch import Tensor

from rs_plugins import native
from rs_plugins.errors import InstallError

DTYPE_CODES = {
    torch.float32: native.FLOAT32,
    torch.float64: native.FLOAT64,
    torch.bfloat16: native.BFLOAT16,
    torch.float16: native.FLOAT16,
}

Argument = Tensor | ctypes.Structure | int | float | None
_NUMBERS = frozenset((int, bool, float))


def addresses(arguments: tuple[Argument, ...]) -> list:
    """Replace each tensor by its address, and None by a null pointer."""
    # Numbers are tested first, because isinstance(number, Tensor) is slow.
    return [
        each
        if type(each) in _NUMBERS
        else each.data_ptr()
        if isinstance(each, Tensor)
        else each or 0
        for each in arguments
    ]


def run(kernel: str, like: Tensor, *arguments: Argument) -> None:
    """Run a kernel for ``like``'s device and dtype. Tensors must be dense and on that device."""
    values = DTYPE_CODES[like.dtype], *addresses(arguments)
    if not like.is_cuda:
        launch = native.Launch(torch.get_num_threads(), native.vector_bits())
        native.call(native.library(), "cpu", kernel, launch, *values)
        return
    if not native.has_cuda_kernels():
        raise InstallError(f"{native.NO_CUDA_KERNELS} Until then, pass --device cpu.")
    # The kernel sets and restores the current device itself, faster than torch.cuda.device().
    device = like.get_device()
    launch = native.Launch(1, 0, device, torch._C._cuda_getCurrentRawStream(device))
    native.call(native.library(), "cuda", kernel, launch, *values)


def uses_cuda_kernels(tensor: Tensor) -> bool:
    """The tests replace this, to run the CUDA kernels' source on the CPU."""
    return tensor.is_cuda
