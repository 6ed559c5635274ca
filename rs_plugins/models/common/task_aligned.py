"""Teaching a dense head by the quality of its own boxes, with no wait for the device.

Each object looks at a fixed number of cells, so the work follows the objects and not the image.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn import functional

from rs_plugins.errors import InputError
from rs_plugins.models.common.boxes import as_boxes, long_side_first, to_frame
from rs_plugins.models.common.detections import CellGrid, by_cell, grid_of
from rs_plugins.ops import box_iou_rotated, diff_iou_rotated_2d

# An object looks this many cells to each side of its centre, on every level.
REACH = 2
# The level that suits an object has this many cells across it.
CELLS_ACROSS = 4
TOP_K = 9

Decode = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From ``(N, C)`` outputs, and their cells' centres and strides, to ``(N, 5)`` boxes."""


class GroundTruth(NamedTuple):
    """A whole batch's objects, with their long sides first."""

    boxes: Tensor
    labels: Tensor
    images: Tensor

    @classmethod
    def of(cls, by_image: Iterable[tuple[int, Any]]) -> "GroundTruth":
        """From each image's number and its ``InstanceData``."""
        parts = (
            (get_box_tensor(each.bboxes), each.labels, torch.full_like(each.labels, image))
            for image, each in by_image
        )
        rows, labels, images = zip(*parts, strict=True)
        boxes = long_side_first(as_boxes(torch.cat([each for each in rows if len(each)] or rows)))
        return cls(boxes, torch.cat(labels), torch.cat(images))


def _around(grid: CellGrid, truths: GroundTruth) -> tuple[Tensor, Tensor]:
    """``(objects, K)`` cells, and how well each is placed for its object, from 0 to 1."""
    boxes, extents, strides = truths.boxes, grid.extents[:, None], grid.strides[:, None, None]
    steps = torch.arange(-REACH, REACH + 1, device=boxes.device)
    places = (boxes[:, None, None, :2] / strides).floor().long() + torch.cartesian_prod(
        steps, steps
    )
    on_the_map = ((places >= 0) & (places < extents)).all(dim=-1)
    local = to_frame(((places + 0.5) * strides).flatten(1, 2), boxes).view(places.shape)
    # However thin an object is, its nearest cell counts.
    halves = torch.maximum(boxes[:, None, None, 2:4] / 2, strides * 0.7)
    distance = (local / halves).square().sum(dim=-1)
    size = boxes[:, 2:4].prod(dim=1).sqrt()[:, None, None] / CELLS_ACROSS
    misfit = (size.clamp(strides[0], strides[-1]) / strides[..., 0]).log2().square()
    fitness = (-1.5 * (distance + misfit)).exp() * (on_the_map & (distance < 1.1))
    cells = grid.number(torch.arange(len(strides), device=boxes.device)[:, None], places)
    cells = cells * on_the_map + (truths.images * len(grid))[:, None, None]
    return cells.flatten(1), fitness.flatten(1)


class Targets(NamedTuple):
    """``TAUGHT_CELLS`` rows for each object. One whose weight is 0 teaches nothing."""

    cells: Tensor
    boxes: Tensor
    labels: Tensor
    weights: Tensor
    """At most 1, for an object's best cell."""
    scores: Tensor
    """What the cell should say: its weight, times the best IoU that the object has."""


@torch.no_grad()
def assign_targets(grid: CellGrid, truths: GroundTruth, outputs: Tensor, decode: Decode) -> Targets:
    """``outputs`` has a row for each cell of the batch."""
    cells, fitness = _around(grid, truths)
    fitness, nearest = fitness.topk(2 * TOP_K, dim=1)
    cells = cells.gather(1, nearest)
    found = decode(outputs[cells.flatten()], *grid.locate(cells.flatten()))
    wanted = truths.boxes.repeat_interleave(cells.shape[1], dim=0)
    iou = box_iou_rotated(found, wanted, aligned=True).view(cells.shape)
    merit, best = (fitness * (iou + 0.05) ** 2).topk(TOP_K, dim=1)
    cells, iou = cells.gather(1, best), iou.gather(1, best)
    merit = merit / merit[:, :1].clamp(min=1e-12)
    # A cell goes to the object that needs it most.
    claims = merit.new_zeros(len(outputs)).scatter_reduce_(
        0, cells.flatten(), merit.flatten(), "amax"
    )
    weights = merit * (merit >= claims[cells])
    scores = weights * (iou * (weights > 0)).amax(dim=1, keepdim=True)
    boxes, labels = (each.repeat_interleave(TOP_K, dim=0) for each in truths[:2])
    return Targets(cells.flatten(), boxes, labels, weights.flatten(), scores.flatten())


def quality_focal_loss(
    logits: Tensor, grid: CellGrid, assigned: Targets, ignored: GroundTruth | None
) -> Tensor:
    """The summed quality focal loss of ``(cells, classes)``. An ignored object's cells add none."""
    with torch.no_grad():
        targets = torch.zeros_like(logits)
        entries = assigned.cells * logits.shape[1] + assigned.labels
        targets.view(-1).scatter_reduce_(0, entries, assigned.scores, "amax")
        counted = torch.ones_like(logits[:, 0])
        if ignored is not None:
            cells, fitness = _around(grid, ignored)
            counted.scatter_reduce_(0, cells.flatten(), (fitness < 0.02).flatten().float(), "amin")
            counted.scatter_reduce_(0, assigned.cells, (assigned.weights > 0).float(), "amax")
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (entropy * (logits.sigmoid() - targets).square()).sum(dim=1).dot(counted)


def ignored_of(batch: Sequence[Any] | None) -> GroundTruth | None:
    given = [(image, each) for image, each in enumerate(batch or ()) if each]
    return GroundTruth.of(given) if given else None


def refuse_other_losses(head: object, options: Mapping[str, Any], instead: str) -> None:
    """A head with losses of its own must not pass over those that a config gives it."""
    for name in ("loss_cls", "loss_bbox"):
        if options.get(name):
            raise InputError(
                f"{type(head).__name__} has losses of its own. For another {name}, use {instead}."
            )


def dense_losses(
    head: Any,
    cls_scores: Sequence[Tensor],
    bbox_preds: Sequence[Tensor],
    truths: GroundTruth,
    ignored: GroundTruth | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the scores, of the exact IoU, and of the codes, for a head with ``strides`` and a coder.

    Its ``encode`` and ``decode`` take their cells' centres and strides. The angle's code is last.
    """
    with torch.autocast(cls_scores[0].device.type, enabled=False):
        grid = grid_of(cls_scores, head.strides)
        logits, outputs = (by_cell(each).flatten(0, 1).float() for each in (cls_scores, bbox_preds))
        assigned = assign_targets(grid, truths, outputs, head.decode)
        codes, (centres, strides) = outputs[assigned.cells], grid.locate(assigned.cells)
        found = head.decode(codes, centres, strides)
        # The angle learns from its code alone: decoding jumps where that is short.
        iou = diff_iou_rotated_2d(
            torch.cat([found[:, :4], found[:, 4:].detach()], 1), assigned.boxes
        )
        gaps = (codes - head.encode(assigned.boxes, centres, strides)).abs()
        offset = (found[:, :2] - assigned.boxes[:, :2]).abs() / strides
        distance = offset.sum(dim=1) / 2 + gaps[:, 2:4].sum(dim=1) + gaps[:, 4:].sum(dim=1) / 2
        total = assigned.weights.sum().clamp(min=4)
        return (
            4 * quality_focal_loss(logits, grid, assigned, ignored) / total,
            2 * (1 - iou).dot(assigned.weights) / total,
            0.5 * distance.dot(assigned.weights) / total,
        )
