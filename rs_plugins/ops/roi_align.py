"""Rotated RoIAlign."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.ops import kernels, library
from rs_plugins.ops.inputs import (
    accumulator_dtype,
    as_rows,
    check_map,
    check_one_device,
    check_rows,
    dense_map,
    empty_map,
    is_channels_last,
)

MAX_OUTPUT_SIDE = 1024
MAX_SAMPLING_RATIO = 1024


class _RoiAlignSettings(ctypes.Structure):
    """Mirrors ``RoiAlignSettings`` in ops/roi_grid.h."""

    _integers = (
        "images channels height width rois bins_down bins_across sampling_ratio aligned clockwise "
        "map_channels_last pooled_channels_last"
    ).split()
    _fields_ = (*((it, ctypes.c_int64) for it in _integers), ("spatial_scale", ctypes.c_double))


def _run(
    kernel: str, features: Tensor, rois: Tensor, pooled: Tensor, scale: float, *sampling: int
) -> None:
    layouts = is_channels_last(features), is_channels_last(pooled)
    sizes = *features.shape, len(rois), *pooled.shape[2:]
    settings = _RoiAlignSettings(*sizes, *sampling, *layouts, scale)
    rois = rois.to(accumulator_dtype(pooled)).contiguous()
    kernels.run(kernel, pooled, settings, features, rois, pooled)


def _empty_result(
    input: Tensor, rois: Tensor, output_size: Sequence[int], spatial_scale: float,
    sampling_ratio: int, aligned: bool, clockwise: bool, channels_last: bool,
) -> Tensor:  # fmt: skip
    check_map(input)
    check_rows(6, rois=rois)
    check_one_device(input=input, rois=rois)
    if len(output_size) != 2 or not all(0 < side <= MAX_OUTPUT_SIDE for side in output_size):
        raise InputError(
            f"output_size must be one or two of 1...{MAX_OUTPUT_SIDE}, not {output_size}."
        )
    if sampling_ratio > MAX_SAMPLING_RATIO:
        raise InputError(
            f"sampling_ratio may be {MAX_SAMPLING_RATIO} at most, not {sampling_ratio}."
        )
    return empty_map(input, (rois.shape[0], input.shape[1], *output_size), channels_last)


def _pool(input: Tensor, rois: Tensor, output_size: Sequence[int], *settings: Any) -> Tensor:
    check_map(input)
    features = dense_map(input)
    pooled = _empty_result(features, rois, output_size, *settings)
    if features.numel() and pooled.numel():
        _run("roi_align", features, rois, pooled, *settings[:-1])
    else:
        pooled.zero_()
    return pooled.to(input.dtype)


def _empty_gradient(
    upstream: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, *_: Any
) -> Tensor:
    check_rows(6, rois=rois)
    check_one_device(upstream=upstream, rois=rois)
    if upstream.ndim != 4 or len(shape) != 4 or upstream.shape[:2] != (rois.shape[0], shape[1]):
        raise InputError(
            f"upstream {tuple(upstream.shape)} does not fit the RoIs and a {shape} input."
        )
    return empty_map(upstream, shape, channels_last)


def _scatter(
    upstream: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, *settings: Any
) -> Tensor:
    pooled = dense_map(upstream)
    gradient = _empty_gradient(pooled, rois, shape, channels_last)
    if not (gradient.numel() and pooled.numel()):
        return gradient.zero_().to(upstream.dtype)
    if kernels.uses_cuda_kernels(pooled):
        # CUDA accumulates by atomic additions, which would lose too much in half precision.
        gradient = torch.zeros_like(gradient, dtype=accumulator_dtype(pooled))
    _run("roi_align_backward", gradient, rois, pooled, *settings)
    return gradient.to(upstream.dtype)


_SAMPLING = "float spatial_scale, int sampling_ratio, bool aligned, bool clockwise"

_backward = library.define(
    "_roi_align_rotated_backward(Tensor upstream, Tensor rois, SymInt[] shape, bool channels_last,"
    f" {_SAMPLING}) -> Tensor",
    _scatter,
    _empty_gradient,
    autocast=library.no_cast,
)


def _gradients(
    upstream: Tensor, input: Tensor, rois: Tensor, _: Sequence[int], *settings: Any
) -> tuple[Tensor]:
    return (_backward(upstream, rois, input.shape, is_channels_last(input), *settings[:-1]),)


_roi_align = library.define(
    f"roi_align_rotated(Tensor input, Tensor rois, int[] output_size, {_SAMPLING}, bool "
    "channels_last) -> Tensor",
    _pool,
    _empty_result,
    backward=_gradients,
    # Features are read in the precision they have, and positions are never computed below float32.
    autocast=library.no_cast,
)


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    *,
    channels_last: bool = False,
) -> Tensor:
    """Pool each rotated RoI of a ``(N, C, H, W)`` map into ``(K, C, *output_size)``.

    Args:
        input: Features, in any memory layout. The result has their dtype.
        rois: ``(K, 6)`` rows of ``(image index, cx, cy, w, h, theta)``. They get no gradient. A
            row with a NaN, an infinity, a negative side or no such image gives zeros.
        output_size: Bins down and across; one number stands for both.
        spatial_scale: Map cells for each pixel of the RoIs' coordinates.
        sampling_ratio: Samples along each side of a bin; 0 takes about one for each cell.
        aligned: Put cell centres at half-integer coordinates.
        clockwise: Theta turns from +x towards +y. MMRotate's boxes need ``True``.
        channels_last: Store the result channels-last, which saves a transposition.
    """
    size = [output_size] * 2 if isinstance(output_size, int) else list(output_size)
    sampling = spatial_scale, sampling_ratio, aligned, clockwise
    return _roi_align(input, as_rows(rois, 6), size, *sampling, channels_last)


def roi_align_upright(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int = 0,
) -> Tensor:
    """Aligned RoIAlign of horizontal RoIs, given as ``(image index, left, top, right, bottom)``."""
    image, low, high = as_rows(rois, 5).split([1, 2, 2], dim=1)
    boxes = torch.cat([image, (low + high) / 2, high - low, torch.zeros_like(image)], dim=1)
    return roi_align_rotated(input, boxes, output_size, spatial_scale, sampling_ratio)
