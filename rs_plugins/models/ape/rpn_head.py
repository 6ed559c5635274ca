"""The anchor-free, oriented region proposal network."""

from collections.abc import Sequence

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.utils import InstanceList, OptConfigType, OptInstanceList
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes
from torch import Tensor, nn

from rs_plugins.models.ape.rpn_targets import IGNORED, assign_cells
from rs_plugins.models.common.boxes import (
    MAX_LOG_RATIO,
    MIN_SIDE,
    as_boxes,
    as_quads,
    in_original_image,
    long_side_first,
)
from rs_plugins.models.common.detections import CellGrid, by_cell, cells_above, grid_of
from rs_plugins.ops import nms_rotated


class APERPNHead(BaseDenseHead):
    """Predicts a score and a box for each cell: its centre, its size and its angle's embedding.

    Every cell that is not ignored counts in the loss, so ``train_cfg`` is not used. ``test_cfg``
    and ``rpn_proposal`` may give ``score_thr``, ``nms_pre`` (for each level), ``min_bbox_size``,
    ``nms.iou_threshold`` and ``max_per_img``; a limit that is left out does not apply.

    Args:
        in_channels: Channels of each level.
        feat_channels: Channels of the hidden convolution.
        strides: The levels' strides.
        base_size: The side, in cells, that a regression output of 0 stands for.
        angle_coder: An ``APECoder``, or another whose codes run from -1 to 1.
        loss_cls: A sigmoid loss. Focal loss by default.
        loss_bbox: Smooth L1 by default.
        anchor_generator: Accepted from a stock config. Only its strides are used.
        bbox_coder: Accepted from a stock config, and not used.
    """

    def __init__(
        self,
        in_channels: int,
        feat_channels: int = 256,
        strides: Sequence[int] = (4, 8, 16, 32, 64),
        base_size: float = 6.0,
        angle_coder: OptConfigType = None,
        loss_cls: OptConfigType = None,
        loss_bbox: OptConfigType = None,
        anchor_generator: OptConfigType = None,
        bbox_coder: OptConfigType = None,
        num_classes: int = 1,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptConfigType = None,
    ) -> None:
        cls_init = dict(type="Normal", name="rpn_cls", std=0.01, bias_prob=0.01)
        super().__init__(
            init_cfg or dict(type="Normal", layer="Conv2d", std=0.01, override=cls_init)
        )
        self.strides = list(anchor_generator["strides"] if anchor_generator else strides)
        self.base_size = base_size
        self.test_cfg = test_cfg
        self.angle_coder = TASK_UTILS.build(angle_coder or dict(type="APECoder"))
        self.loss_cls = MODELS.build(loss_cls or dict(type="mmdet.FocalLoss", use_sigmoid=True))
        self.loss_bbox = MODELS.build(loss_bbox or dict(type="mmdet.SmoothL1Loss", beta=1.0))
        self.rpn_conv = nn.Conv2d(in_channels, feat_channels, 3, padding=1)
        self.rpn_cls = nn.Conv2d(feat_channels, 1, 1)
        self.rpn_reg = nn.Conv2d(feat_channels, 4 + self.angle_coder.encode_size, 1)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden = [self.rpn_conv(level).relu_() for level in x]
        return [self.rpn_cls(level) for level in hidden], [self.rpn_reg(level) for level in hidden]

    def encode(self, boxes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        unit, sizes = strides * self.base_size, boxes[:, 2:4].clamp(min=MIN_SIDE)
        angles = self.angle_coder.encode(boxes[:, 4:], sizes)
        return torch.cat([(boxes[:, :2] - centres) / unit, (sizes / unit).log(), angles], dim=1)

    def decode(self, codes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        unit = strides * self.base_size
        sizes = codes[:, 2:4].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp() * unit
        angles = self.angle_coder.decode(codes[:, 4:], keepdim=True)
        return torch.cat([centres + codes[:, :2] * unit, sizes, angles], dim=1)

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        grid = grid_of(cls_scores, self.strides)
        logits, outputs = by_cell(cls_scores).float().flatten(0, 1), by_cell(bbox_preds)
        assignments, boxes = [], []
        for image, instances in enumerate(batch_gt_instances):
            ignored = batch_gt_instances_ignore[image] if batch_gt_instances_ignore else None
            objects = long_side_first(as_boxes(instances.bboxes))
            ignored = long_side_first(as_boxes(ignored.bboxes)) if ignored else objects[:0]
            assigned = assign_cells(grid, objects, ignored)
            assignments.append(assigned)
            boxes.append(objects[assigned[assigned >= 0]])

        assigned = torch.stack(assignments)
        images, cells = (assigned >= 0).nonzero(as_tuple=True)
        positives = max(len(cells), 1)
        # In MMDetection's encoding the one class is 0, and background is 1.
        labels, weights = (assigned < 0).long().flatten(), (assigned != IGNORED).float().flatten()
        predicted = self.activate(outputs[images, cells])
        targets = self.encode(torch.cat(boxes), *grid.locate(cells))
        return dict(
            loss_rpn_cls=self.loss_cls(logits, labels, weights, avg_factor=positives),
            loss_rpn_bbox=self.loss_bbox(predicted, targets, avg_factor=positives),
        )

    @torch.no_grad()
    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_img_metas: list[dict],
        cfg: OptConfigType = None,
        rescale: bool = False,
    ) -> InstanceList:
        settings = cfg or self.test_cfg or {}
        grid, results = grid_of(cls_scores, self.strides), []
        batch_scores = by_cell(cls_scores)[..., 0].float().sigmoid()
        for all_scores, outputs, meta in zip(
            batch_scores, by_cell(bbox_preds), batch_img_metas, strict=True
        ):
            cells = _best_cells(all_scores, grid, settings.get("nms_pre", -1))
            cells = cells[all_scores[cells] >= settings.get("score_thr", 0)]
            centres, strides = grid.locate(cells)
            boxes = self.decode(self.activate(outputs[cells]), centres, strides)
            image_size = centres.new_tensor(meta["img_shape"][1::-1])
            on_the_image = (centres - strides / 2 < image_size).all(dim=1)
            usable = on_the_image & (boxes[:, 2:4] > settings.get("min_bbox_size", 0)).all(dim=1)
            threshold = settings.get("nms", {}).get("iou_threshold", 0.7)
            proposals, _ = nms_rotated(boxes[usable], all_scores[cells[usable]], threshold)
            if settings.get("max_per_img", -1) > 0:
                proposals = proposals[: settings["max_per_img"]]
            boxes, scores = proposals[:, :5], proposals[:, 5]
            if rescale:
                boxes = as_boxes(in_original_image(as_quads(boxes), meta))
            labels = torch.zeros_like(scores).long()
            results.append(InstanceData(bboxes=RotatedBoxes(boxes), scores=scores, labels=labels))
        return results

    def candidates(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], min_logit: Tensor | float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One image's boxes before NMS, their scores, and the top left corners of their cells."""
        scores, outputs, centres, strides = cells_above(
            cls_scores, bbox_preds, self.strides, min_logit
        )
        boxes = self.decode(self.activate(outputs), centres, strides)
        return boxes, scores[:, 0], centres - strides / 2

    def activate(self, outputs: Tensor) -> Tensor:
        """Squash the angle's embedding to between -1 and 1."""
        outputs = outputs.float()
        return torch.cat([outputs[:, :4], 2 * outputs[:, 4:].sigmoid() - 1], dim=1)


def _best_cells(scores: Tensor, grid: CellGrid, per_level: int) -> Tensor:
    if per_level <= 0:
        return torch.arange(len(scores), device=scores.device)
    levels = zip(scores.split(grid.level_sizes), grid.starts, strict=True)
    return torch.cat(
        [level.topk(min(per_level, len(level))).indices + start for level, start in levels]
    )
