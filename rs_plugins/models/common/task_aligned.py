"""Task-aligned assignment (after TOOD, Feng et al. 2021), its losses, and a head that uses them.

An object's positive cells are those that are well placed and already predict it with a high IoU.
Unlike TOOD, the ranking uses a prior on position and size, and not the class score. Each object
has a fixed number of candidate cells, so the cost depends on the number of objects and not on the
image's size, and the host never has to synchronise with the GPU.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmdet.utils import InstanceList, OptConfigType, OptInstanceList
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.errors import InputError
from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.models.common import detections
from rs_plugins.models.common.boxes import (
    MAX_LOG_RATIO,
    MIN_SIDE,
    as_boxes,
    long_side_first,
    to_frame,
)
from rs_plugins.ops import box_iou_rotated, diff_iou_rotated_2d

# On every level, an object's candidates are the cells within this radius of its centre.
CANDIDATE_RADIUS = 2
# The level that suits an object best is the one on which it is this many cells across.
CELLS_ACROSS = 4
TOP_K = 9
# Scores start near 0.005, so that the many background cells do not swamp the first steps.
INITIAL_CLS_BIAS = math.log(0.005)

# Maps (N, C) regression outputs, their cells' centres and their strides to (N, 5) boxes.
Decode = Callable[[Tensor, Tensor, Tensor], Tensor]


class GroundTruth(NamedTuple):
    """The objects of a whole batch, and the index of each one's image. Boxes have ``w >= h``."""

    boxes: Tensor
    labels: Tensor
    images: Tensor

    @classmethod
    def of(cls, by_image: Iterable[tuple[int, Any]]) -> "GroundTruth":
        """Gather pairs of an image's index and its ``InstanceData``."""
        parts = (
            (get_box_tensor(each.bboxes), each.labels, torch.full_like(each.labels, image))
            for image, each in by_image
        )
        rows, labels, images = zip(*parts, strict=True)
        boxes = long_side_first(as_boxes(torch.cat([each for each in rows if len(each)] or rows)))
        return cls(boxes, torch.cat(labels), torch.cat(images))


def _candidate_cells(grid: detections.CellGrid, truths: GroundTruth) -> tuple[Tensor, Tensor]:
    """``(objects, K)`` cells, and a 0-to-1 prior that falls with distance and level mismatch."""
    boxes, extents, strides = truths.boxes, grid.extents[:, None], grid.strides[:, None, None]
    steps = torch.arange(-CANDIDATE_RADIUS, CANDIDATE_RADIUS + 1, device=boxes.device)
    offsets = torch.cartesian_prod(steps, steps)
    places = (boxes[:, None, None, :2] / strides).floor().long() + offsets
    on_the_map = ((places >= 0) & (places < extents)).all(dim=-1)
    local = to_frame(((places + 0.5) * strides).flatten(1, 2), boxes).view(places.shape)
    # A thin object is widened here, so that its nearest cell is always a candidate.
    halves = torch.maximum(boxes[:, None, None, 2:4] / 2, strides * 0.7)
    distance = (local / halves).square().sum(dim=-1)
    size = boxes[:, 2:4].prod(dim=1).sqrt()[:, None, None] / CELLS_ACROSS
    level_error = (size.clamp(strides[0], strides[-1]) / strides[..., 0]).log2().square()
    prior = (-1.5 * (distance + level_error)).exp() * (on_the_map & (distance < 1.1))
    cells = grid.number(torch.arange(len(strides), device=boxes.device)[:, None], places)
    cells = cells * on_the_map + (truths.images * len(grid))[:, None, None]
    return cells.flatten(1), prior.flatten(1)


class Targets(NamedTuple):
    """``TOP_K`` rows for each object. A row whose weight is 0 is padding, and not a positive."""

    cells: Tensor
    boxes: Tensor
    labels: Tensor
    weights: Tensor
    """The alignment metric, scaled so that the object's best cell has 1."""
    scores: Tensor
    """The classification target: the weight, times the best IoU among the object's positives."""


@torch.no_grad()
def assign_targets(
    grid: detections.CellGrid, truths: GroundTruth, outputs: Tensor, decode: Decode
) -> Targets:
    """Choose each object's positives. ``outputs`` has a row for each cell of the batch."""
    cells, prior = _candidate_cells(grid, truths)
    prior, nearest = prior.topk(2 * TOP_K, dim=1)
    cells = cells.gather(1, nearest)
    predicted = decode(outputs[cells.flatten()], *grid.locate(cells.flatten()))
    gt_boxes = truths.boxes.repeat_interleave(cells.shape[1], dim=0)
    iou = box_iou_rotated(predicted, gt_boxes, aligned=True).view(cells.shape)
    alignment, best = (prior * (iou + 0.05) ** 2).topk(TOP_K, dim=1)
    cells, iou = cells.gather(1, best), iou.gather(1, best)
    alignment = alignment / alignment[:, :1].clamp(min=1e-12)
    # A cell that several objects chose goes to the one for which its alignment is highest.
    highest = alignment.new_zeros(len(outputs))
    highest.scatter_reduce_(0, cells.flatten(), alignment.flatten(), "amax")
    weights = alignment * (alignment >= highest[cells])
    scores = weights * (iou * (weights > 0)).amax(dim=1, keepdim=True)
    boxes, labels = (each.repeat_interleave(TOP_K, dim=0) for each in truths[:2])
    return Targets(cells.flatten(), boxes, labels, weights.flatten(), scores.flatten())


def quality_focal_loss(
    logits: Tensor, grid: detections.CellGrid, assigned: Targets, ignored: GroundTruth | None
) -> Tensor:
    """Quality focal loss (Li et al. 2020), summed over ``(cells, classes)`` logits.

    Cells on an ignored object add nothing, unless they are positives of another object.
    """
    with torch.no_grad():
        targets = torch.zeros_like(logits)
        entries = assigned.cells * logits.shape[1] + assigned.labels
        targets.view(-1).scatter_reduce_(0, entries, assigned.scores, "amax")
        counted = torch.ones_like(logits[:, 0])
        if ignored is not None:
            cells, prior = _candidate_cells(grid, ignored)
            counted.scatter_reduce_(0, cells.flatten(), (prior < 0.02).flatten().float(), "amin")
            counted.scatter_reduce_(0, assigned.cells, (assigned.weights > 0).float(), "amax")
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (entropy * (logits.sigmoid() - targets).square()).sum(dim=1).dot(counted)


def ignored_of(batch: OptInstanceList) -> GroundTruth | None:
    """The ignored objects of a batch, or None if it has none."""
    given = [(image, each) for image, each in enumerate(batch or ()) if each]
    return GroundTruth.of(given) if given else None


def refuse_other_losses(head: object, options: Mapping[str, Any], instead: str) -> None:
    """Raise if a config gives a loss to a head that would silently not use it."""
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
    prefix: str,
) -> dict[str, Tensor]:
    """The classification, IoU and L1 losses of a dense head, with ``prefix`` on their names.

    The head needs ``strides``, ``encode`` and ``decode``, as ``TaskAlignedHead`` has them. Its
    regression outputs are two for the centre, two for the size, and then the angle's embedding.
    """
    with torch.autocast(cls_scores[0].device.type, enabled=False):
        grid = detections.grid_of(cls_scores, head.strides)
        logits, outputs = (
            detections.by_cell(each).flatten(0, 1).float() for each in (cls_scores, bbox_preds)
        )
        assigned = assign_targets(grid, truths, outputs, head.decode)
        codes, (centres, strides) = outputs[assigned.cells], grid.locate(assigned.cells)
        predicted = head.decode(codes, centres, strides)
        # The IoU loss does not train the angle: near a zero embedding, the decoded angle jumps.
        fixed_angle = torch.cat([predicted[:, :4], predicted[:, 4:].detach()], dim=1)
        iou = diff_iou_rotated_2d(fixed_angle, assigned.boxes)
        errors = (codes - head.encode(assigned.boxes, centres, strides)).abs()
        offset = (predicted[:, :2] - assigned.boxes[:, :2]).abs() / strides
        distance = offset.sum(dim=1) / 2 + errors[:, 2:4].sum(dim=1) + errors[:, 4:].sum(dim=1) / 2
        total = assigned.weights.sum().clamp(min=4)
        return {
            f"{prefix}_cls": 4 * quality_focal_loss(logits, grid, assigned, ignored) / total,
            f"{prefix}_iou": 2 * (1 - iou).dot(assigned.weights) / total,
            f"{prefix}_bbox": 0.5 * distance.dot(assigned.weights) / total,
        }


def init_predictor(predictor: nn.Module, bias: float) -> nn.Module:
    """Initialise small random weights, so that the output starts near ``bias`` everywhere."""
    for weight in predictor.parameters():
        nn.init.normal_(weight, *((bias, 0) if weight.ndim == 1 else (0, 0.01)))
    return predictor


class TaskAlignedHead(BaseDenseHead):
    """Base of the one-stage heads. A cell predicts a box, and scores that estimate its IoU."""

    keeps_positions_exact = True

    def __init__(self, num_classes: int, strides: Sequence[int], test_cfg: OptConfigType) -> None:
        super().__init__()
        self.num_classes, self.strides, self.test_cfg = num_classes, strides, test_cfg
        self.angle_coder = TASK_UTILS.build(dict(type="APECoder"))
        self.code_size = 4 + self.angle_coder.encode_size

    def init_weights(self) -> None:
        """Do nothing, since subclasses initialise their layers as they build them."""

    def encode(self, boxes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        sizes = boxes[:, 2:4].clamp(min=MIN_SIDE)
        scales = (sizes / (strides * CELLS_ACROSS)).log()
        angles = self.angle_coder.encode(boxes[:, 4:], sizes)
        return torch.cat([(boxes[:, :2] - centres) / strides / 2, scales, angles], dim=1)

    def decode(self, codes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        scales = codes[:, 2:4].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        # Squaring (cos 2t, sin 2t) as a complex number gives a second estimate of (cos 4t, sin 4t).
        cos4, sin4, cos2, sin2 = codes[:, 4:].unbind(1)
        embedding = cos4 + cos2 * cos2 - sin2 * sin2, sin4 + 2 * cos2 * sin2, cos2, sin2
        angles = self.angle_coder.decode(torch.stack(embedding, dim=1), keepdim=True)
        sizes = scales * strides * CELLS_ACROSS
        return torch.cat([centres + 2 * codes[:, :2] * strides, sizes, angles], dim=1)

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        truths = GroundTruth.of(enumerate(batch_gt_instances))
        ignored = ignored_of(batch_gt_instances_ignore)
        return dense_losses(self, cls_scores, bbox_preds, truths, ignored, "loss")

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_img_metas: list[dict],
        cfg: OptConfigType = None,
        rescale: bool = False,
    ) -> InstanceList:
        settings, results = cfg or self.test_cfg or {}, []
        min_logit = detections.logit(Postprocessing.of(settings).min_score)
        for image, meta in enumerate(batch_img_metas):
            logits = [level[image : image + 1] for level in cls_scores]
            codes = [level[image : image + 1] for level in bbox_preds]
            boxes, scores = self.candidates(logits, codes, min_logit)
            results.append(
                detections.final_detections(boxes, scores, settings, meta if rescale else {})
            )
        return results

    def candidates(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], min_logit: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """One image's boxes and their ``(N, classes)`` scores, before NMS."""
        scores, codes, centres, strides = detections.cells_above(
            cls_scores, bbox_preds, self.strides, min_logit
        )
        return self.decode(codes, centres, strides), scores
