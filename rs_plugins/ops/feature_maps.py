"""Feature maps in the layouts and dtypes that the sampling kernels read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.ops import kernels

MAX_PIXELS = 2**31 - 1


def check_map(input: Tensor) -> None:
    if input.ndim != 4 or not input.is_floating_point():
        raise InputError(
            f"input must be a floating-point (N, C, H, W) tensor, not {input.dtype} "
            f"{tuple(input.shape)}."
        )
    if input.shape[2] * input.shape[3] > MAX_PIXELS:
        raise InputError(f"input is {tuple(input.shape)}; H x W may be {MAX_PIXELS} at most.")


def is_channels_last(features: Tensor) -> bool:
    return not features.is_contiguous() and features.is_contiguous(
        memory_format=torch.channels_last
    )


def dense_map(features: Tensor) -> Tensor:
    """Planar or channels-last with no gaps, in a dtype that this device's kernels have."""
    if features.dtype == torch.float16 and not kernels.uses_cuda_kernels(features):
        features = features.float()
    return features if is_channels_last(features) else features.contiguous()


def empty_map(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def accumulator_dtype(features: Tensor) -> torch.dtype:
    return torch.float64 if features.dtype == torch.float64 else torch.float32
