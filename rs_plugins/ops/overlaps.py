"""Overlap of rotated boxes and of quadrilaterals."""

from collections.abc import Callable

from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.ops import kernels, library
from rs_plugins.ops.inputs import (
    MAX_ROWS,
    as_rows,
    check_rows,
    divisor_of,
    for_kernel,
    result_dtype,
    turned_clockwise,
)


def result_shape(
    geometry: Geometry, first: Tensor, second: Tensor, aligned: bool
) -> tuple[int, ...]:
    check_rows(geometry.columns, bboxes1=first, bboxes2=second)
    if aligned and first.shape[0] != second.shape[0]:
        raise InputError(
            f"Aligned inputs must be equally long, not {len(first)} and {len(second)}."
        )
    return (first.shape[0],) if aligned else (first.shape[0], second.shape[0])


def compute(
    geometry: Geometry, first: Tensor, second: Tensor, divisor: Divisor, aligned: bool
) -> Tensor:
    shape, dtype = result_shape(geometry, first, second, aligned), result_dtype(first, second)
    first, second = for_kernel(first, second)
    out = first.new_empty(shape)
    if out.numel():
        kernels.run(
            "overlaps", out, geometry, divisor, aligned, first, len(first), second, len(second), out
        )
    return out.to(dtype)


def _define(name: str, geometry: Geometry) -> Callable[[Tensor, Tensor, str, bool], Tensor]:
    def kernel(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        return compute(geometry, first, second, divisor_of(mode), aligned)

    def fake(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        shape = result_shape(geometry, first, second, aligned)
        return first.new_empty(shape, dtype=result_dtype(first, second))

    schema = f"{name}(Tensor bboxes1, Tensor bboxes2, str mode, bool aligned) -> Tensor"
    op = library.define(schema, kernel, fake)
    columns, code, divisors = geometry.columns, int(geometry), dict(iou=0, iof=1)

    def overlaps(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
        if library.are_plain(first, second) and first.ndim == 2 == second.ndim and mode in divisors:
            # The usual call needs no conversion, and the dispatcher costs more than a small kernel.
            (rows, across), (others, other_across) = first.shape, second.shape
            fits = across == columns == other_across and (rows == others or not aligned)
            if fits and 0 < rows * others <= MAX_ROWS:
                out = first.new_empty(rows) if aligned else first.new_empty(rows, others)
                measure = code, divisors[mode], aligned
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
