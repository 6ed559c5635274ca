"""Checks and conversions of the kernels' inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.ops import kernels

# The kernels index rows and pixels with 32-bit integers.
MAX_ROWS = MAX_PIXELS = 2**31 - 1


def as_rows(shapes: Tensor, columns: int) -> Tensor:
    """Let an empty tensor of any shape, such as ``torch.tensor([])``, stand for no rows."""
    return shapes.reshape(0, columns) if shapes.shape[:1] == (0,) else shapes


def check_rows(columns: int, **tensors: Tensor) -> None:
    for name, rows in tensors.items():
        if rows.ndim != 2 or rows.shape[1] != columns:
            raise InputError(f"{name} must have shape (N, {columns}), not {tuple(rows.shape)}.")
        if rows.shape[0] > MAX_ROWS:
            raise InputError(f"{name} has {rows.shape[0]} rows; the limit is {MAX_ROWS}.")
    check_one_device(**tensors)


def check_one_device(**tensors: Tensor | None) -> None:
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        places = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise InputError(f"The tensors must be on one device, but {places}.")


def for_kernel(*tensors: Tensor) -> list[Tensor]:
    """Make the tensors contiguous and float32, or float64 if any of them is."""
    wide = any(tensor.dtype == torch.float64 for tensor in tensors)
    return [tensor.to(torch.float64 if wide else torch.float32).contiguous() for tensor in tensors]


def turned_clockwise(boxes: Tensor, clockwise: bool) -> Tensor:
    return boxes if clockwise else torch.cat([boxes[..., :4], -boxes[..., 4:]], dim=-1)


def check_map(input: Tensor) -> None:
    if input.ndim != 4 or not input.is_floating_point():
        raise InputError(
            f"input must be a floating-point (N, C, H, W) tensor, not {input.dtype} "
            f"{tuple(input.shape)}."
        )
    if input.shape[2] * input.shape[3] > MAX_PIXELS:
        raise InputError(f"input is {tuple(input.shape)}; H x W may be {MAX_PIXELS} at most.")


def is_channels_last(features: Tensor) -> bool:
    layout = torch.channels_last
    return not features.is_contiguous() and features.is_contiguous(memory_format=layout)


def dense_map(features: Tensor) -> Tensor:
    """Make a feature map contiguous or channels-last, in a dtype that its device's kernels take."""
    if features.dtype == torch.float16 and not kernels.uses_cuda_kernels(features):
        features = features.float()
    return features if is_channels_last(features) else features.contiguous()


def empty_map(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def accumulator_dtype(features: Tensor) -> torch.dtype:
    return torch.float64 if features.dtype == torch.float64 else torch.float32
