"""Rotated IoU with a gradient."""

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.ops import kernels, library, overlaps
from rs_plugins.ops.inputs import check_one_device, for_kernel, result_dtype


def _check(box1: Tensor, box2: Tensor) -> None:
    if box1.shape != box2.shape or box1.shape[-1:] != (5,):
        raise InputError(
            f"box1 and box2 must share a shape (..., 5), not {tuple(box1.shape)} and "
            f"{tuple(box2.shape)}."
        )
    check_one_device(box1=box1, box2=box2)


def _iou(box1: Tensor, box2: Tensor) -> Tensor:
    _check(box1, box2)
    first, second = box1.reshape(-1, 5), box2.reshape(-1, 5)
    iou = overlaps.compute(Geometry.ROTATED, first, second, Divisor.UNION, aligned=True)
    # A copy, because autograd forbids changing a custom op's view in place.
    return iou.view(box1.shape[:-1]).clone()


def _fake_iou(box1: Tensor, box2: Tensor) -> Tensor:
    _check(box1, box2)
    return box1.new_empty(box1.shape[:-1], dtype=result_dtype(box1, box2))


def _gradients(upstream: Tensor, box1: Tensor, box2: Tensor) -> tuple[Tensor, Tensor]:
    _check(box1, box2)
    first, second, upstream = for_kernel(box1, box2, upstream.expand(box1.shape[:-1]))
    by_first, by_second = torch.empty_like(first), torch.empty_like(second)
    kernels.run(
        "iou_gradient", first, first, second, upstream, upstream.numel(), by_first, by_second
    )
    return by_first.to(box1.dtype), by_second.to(box2.dtype)


_backward = library.define(
    "_diff_iou_rotated_2d_backward(Tensor upstream, Tensor box1, Tensor box2) -> (Tensor, Tensor)",
    _gradients,
    lambda upstream, box1, box2: (box1.new_empty(box1.shape), box2.new_empty(box2.shape)),
)
_diff_iou = library.define(
    "diff_iou_rotated_2d(Tensor box1, Tensor box2) -> Tensor", _iou, _fake_iou, backward=_backward
)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """IoU of matching rows of two ``(..., 5)`` tensors, differentiable in both.

    The gradient is finite everywhere, and zero for identical, touching and disjoint boxes.
    """
    return _diff_iou(box1, box2)
