"""Non-maximum suppression of rotated boxes and of quadrilaterals."""

import torch
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Geometry
from rs_plugins.ops import kernels, library
from rs_plugins.ops.inputs import (
    as_rows,
    check_one_device,
    check_rows,
    for_kernel,
    turned_clockwise,
)

_CUDA_WORKSPACE_BYTES = 3 << 20


def _check(
    geometry: Geometry, dets: Tensor, scores: Tensor, threshold: float, labels: Tensor | None
) -> None:
    check_rows(geometry.columns, dets=dets)
    for name, column in (("scores", scores), ("labels", labels)):
        if column is not None and column.shape != dets.shape[:1]:
            raise InputError(f"{name} must have shape ({len(dets)},), not {tuple(column.shape)}.")
    check_one_device(dets=dets, scores=scores, labels=labels)
    if not threshold >= 0:
        raise InputError(f"iou_threshold must be 0 or more, not {threshold}.")


def _best_first(scores: Tensor) -> Tensor:
    """Ties go by index. NaN comes last, and so suppresses no real score."""
    # The scores are sorted as integers with the same order, which torch does ten times as fast.
    # Unlike -x, 0 - x gives 0.0 and -0.0 the same bits.
    bits = (0 - scores).view(torch.int64 if scores.dtype == torch.float64 else torch.int32)
    largest = torch.iinfo(bits.dtype).max
    keys = torch.where(bits < 0, bits ^ largest, bits).masked_fill_(scores.isnan(), largest)
    return keys.sort(stable=True).indices


def _nms(geometry: Geometry, ranked: Tensor, threshold: float, labels: Tensor | None) -> Tensor:
    """A mask of the rows to keep. ``ranked`` is sorted by falling score."""
    if labels is not None:
        labels, by_label = labels.long().sort(stable=True)
        ranked = ranked.index_select(0, by_label)
    keep = ranked.new_ones(len(ranked), dtype=torch.bool)
    # The CUDA kernel gets its scratch memory from torch. The CPU kernel allocates its own.
    is_cuda = kernels.uses_cuda_kernels(ranked)
    workspace = ranked.new_empty(_CUDA_WORKSPACE_BYTES, dtype=torch.uint8) if is_cuda else None
    kernels.run("nms", ranked, geometry, ranked, labels, len(ranked), threshold, workspace, keep)
    return keep if labels is None else torch.empty_like(keep).index_copy_(0, by_label, keep)


def _define(name: str, geometry: Geometry) -> library.Function:
    def kernel(dets: Tensor, scores: Tensor, threshold: float, labels: Tensor | None) -> Tensor:
        _check(geometry, dets, scores, threshold, labels)
        order = _best_first(for_kernel(scores)[0])
        ranked = for_kernel(dets)[0].index_select(0, order)
        return order[_nms(geometry, ranked, threshold, None if labels is None else labels[order])]

    def fake(dets: Tensor, scores: Tensor, threshold: float, labels: Tensor | None) -> Tensor:
        _check(geometry, dets, scores, threshold, labels)
        return dets.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)

    schema = f"{name}(Tensor dets, Tensor scores, float iou_threshold, Tensor? labels) -> Tensor"
    return library.define(schema, kernel, fake)


_nms_rotated = _define("nms_rotated", Geometry.ROTATED)
_nms_quadri = _define("nms_quadri", Geometry.QUADRILATERAL)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Drop each ``(N, 5)`` box whose IoU with a better, kept one is above the threshold.

    Only boxes with the same label suppress each other. Among equal scores the lower index wins.

    Returns:
        The kept boxes with their scores, ``(K, 6)``, best first, and their indices.
    """
    dets = as_rows(dets, 5)
    keep = _nms_rotated(turned_clockwise(dets, clockwise), scores, iou_threshold, labels)
    return _with_scores(dets, scores, keep), keep


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """:func:`nms_rotated` for ``(N, 8)`` quadrilaterals. The first result is ``(K, 9)``."""
    dets = as_rows(dets, 8)
    keep = _nms_quadri(dets, scores, iou_threshold, labels)
    return _with_scores(dets, scores, keep), keep


def _with_scores(dets: Tensor, scores: Tensor, keep: Tensor) -> Tensor:
    # Autocast on a CPU refuses to concatenate a float16 tensor.
    with torch.autocast("cpu", enabled=False):
        return torch.cat([dets.index_select(0, keep), scores[keep, None]], dim=1)
