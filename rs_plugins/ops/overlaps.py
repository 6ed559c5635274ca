"""IoU of rotated boxes and of quadrilaterals, and a rotated IoU that is differentiable."""

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.ops import kernels, library
from rs_plugins.ops.inputs import (
    MAX_ROWS,
    as_rows,
    check_one_device,
    check_rows,
    for_kernel,
    turned_clockwise,
)

_DIVISORS = dict(iou=int(Divisor.UNION), iof=int(Divisor.FIRST))


def _result_dtype(first: Tensor, second: Tensor) -> torch.dtype:
    dtype = torch.promote_types(first.dtype, second.dtype)
    return dtype if dtype.is_floating_point else torch.float32


def _result_shape(
    geometry: Geometry, first: Tensor, second: Tensor, aligned: bool
) -> tuple[int, ...]:
    check_rows(geometry.columns, bboxes1=first, bboxes2=second)
    if aligned and first.shape[0] != second.shape[0]:
        raise InputError(
            f"Aligned inputs must be equally long, not {len(first)} and {len(second)}."
        )
    return (first.shape[0],) if aligned else (first.shape[0], second.shape[0])


def compute(
    geometry: Geometry, first: Tensor, second: Tensor, divisor: int, aligned: bool
) -> Tensor:
    shape, dtype = _result_shape(geometry, first, second, aligned), _result_dtype(first, second)
    first, second = for_kernel(first, second)
    out = first.new_empty(shape)
    if out.numel():
        kernels.run(
            "overlaps", out, geometry, divisor, aligned, first, len(first), second, len(second), out
        )
    return out.to(dtype)


def _define(name: str, geometry: Geometry) -> library.Function:
    def kernel(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        if mode not in _DIVISORS:
            raise InputError(f"mode must be 'iou' or 'iof', not {mode!r}.")
        return compute(geometry, first, second, _DIVISORS[mode], aligned)

    def fake(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        shape = _result_shape(geometry, first, second, aligned)
        return first.new_empty(shape, dtype=_result_dtype(first, second))

    schema = f"{name}(Tensor bboxes1, Tensor bboxes2, str mode, bool aligned) -> Tensor"
    op = library.define(schema, kernel, fake)
    columns, code = geometry.columns, int(geometry)

    def overlaps(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        # The usual call needs no conversion, and torch's dispatcher costs more than a small kernel.
        is_direct = library.can_skip_dispatch(first, second) and mode in _DIVISORS
        if is_direct and first.ndim == 2 == second.ndim:
            (rows, across), (others, other_across) = first.shape, second.shape
            fits = across == columns == other_across and (rows == others or not aligned)
            if fits and 0 < rows * others <= MAX_ROWS:
                out = first.new_empty(rows) if aligned else first.new_empty(rows, others)
                measure = code, _DIVISORS[mode], aligned
                kernels.run("overlaps", out, *measure, first, rows, second, others, out)
                return out
        return op(as_rows(first, columns), as_rows(second, columns), mode, aligned)

    return overlaps


_box_iou_rotated = _define("box_iou_rotated", Geometry.ROTATED)
_box_iou_quadri = _define("box_iou_quadri", Geometry.QUADRILATERAL)
_liiou = _define("liiou", Geometry.LENGTH_INDEPENDENT)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """Overlap of ``(N, 5)`` with ``(M, 5)`` boxes: ``(N, M)``, or ``(N,)`` when ``aligned``.

    ``mode="iof"`` divides by the area of the first box instead of the union. With
    ``clockwise=False`` angles turn from +x towards -y.
    """
    first, second = turned_clockwise(bboxes1, clockwise), turned_clockwise(bboxes2, clockwise)
    return _box_iou_rotated(first, second, mode, aligned)


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False
) -> Tensor:
    """Overlap of ``(N, 8)`` with ``(M, 8)`` quadrilaterals, laid out as in :func:`box_iou_rotated`.

    They may wind either way and be concave. One that crosses itself is read as its convex hull.
    """
    return _box_iou_quadri(bboxes1, bboxes2, mode, aligned)


def liiou(proposals: Tensor, targets: Tensor, aligned: bool = False) -> Tensor:
    """Length-independent IoU: each proposal against the nearest equally long part of each target.

    It is not symmetric. A target no longer than the proposal gives the plain IoU.
    """
    return _liiou(proposals, targets, "iou", aligned)


def _check_pairs(box1: Tensor, box2: Tensor) -> None:
    if box1.shape != box2.shape or box1.shape[-1:] != (5,):
        raise InputError(
            f"box1 and box2 must share a shape (..., 5), not {tuple(box1.shape)} and "
            f"{tuple(box2.shape)}."
        )
    check_one_device(box1=box1, box2=box2)


def _iou(box1: Tensor, box2: Tensor) -> Tensor:
    _check_pairs(box1, box2)
    first, second = box1.reshape(-1, 5), box2.reshape(-1, 5)
    iou = compute(Geometry.ROTATED, first, second, Divisor.UNION, aligned=True)
    # A copy, because autograd forbids changing a custom op's view in place.
    return iou.view(box1.shape[:-1]).clone()


def _fake_iou(box1: Tensor, box2: Tensor) -> Tensor:
    _check_pairs(box1, box2)
    return box1.new_empty(box1.shape[:-1], dtype=_result_dtype(box1, box2))


def _gradients(upstream: Tensor, box1: Tensor, box2: Tensor) -> tuple[Tensor, Tensor]:
    _check_pairs(box1, box2)
    first, second, upstream = for_kernel(box1, box2, upstream.expand(box1.shape[:-1]))
    grad_first, grad_second = torch.empty_like(first), torch.empty_like(second)
    kernels.run(
        "iou_gradient", first, first, second, upstream, upstream.numel(), grad_first, grad_second
    )
    return grad_first.to(box1.dtype), grad_second.to(box2.dtype)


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
