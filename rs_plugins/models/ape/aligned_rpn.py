"""APE's RPN, taught as the fast detector is."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.utils import unpack_gt_instances
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from rs_plugins.models.ape.rpn_head import APERPNHead, Config
from rs_plugins.models.common import task_aligned
from rs_plugins.models.common.detections import by_cell, grid_of
from rs_plugins.ops import nms_rotated


class AlignedRPNHead(APERPNHead):
    """Each object teaches the cells that find it best, and a score estimates its box's IoU.

    The paper's rule gives a small object one cell or none. This takes ``APERPNHead``'s arguments,
    and has losses of its own. In training, ``nms_pre`` counts the cells of all levels together.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        task_aligned.refuse_other_losses(self, options, "APERPNHead")
        super().__init__(*args, **options)

    def activated(self, outputs: Tensor) -> Tensor:
        return outputs.float()

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[Config],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        truths = task_aligned.GroundTruth.of(enumerate(batch_gt_instances))
        truths = truths._replace(labels=torch.zeros_like(truths.labels))
        ignored = task_aligned.ignored_of(batch_gt_instances_ignore)
        losses = task_aligned.dense_losses(self, cls_scores, bbox_preds, truths, ignored)
        return dict(zip(("loss_rpn_cls", "loss_rpn_iou", "loss_rpn_bbox"), losses, strict=True))

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: list[Any], proposal_cfg: Config | None = None
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        """A whole batch goes through one NMS."""
        objects, ignored, metas = unpack_gt_instances(batch_data_samples)
        logits, outputs = self(x)
        losses, settings = (
            self.loss_by_feat(logits, outputs, objects, metas, ignored),
            proposal_cfg or {},
        )
        with torch.no_grad():
            grid, scores = grid_of(logits, self.strides), by_cell(logits)[..., 0].float()
            scores, cells = scores.topk(min(settings.get("nms_pre", len(grid)), len(grid)), dim=1)
            images = torch.arange(len(cells), device=cells.device)
            owners = images[:, None].expand_as(cells).flatten()
            codes = by_cell(outputs)[owners, cells.flatten()].float()
            boxes = self.decode(codes, *grid.locate(cells.flatten()))
            threshold = settings.get("nms", {}).get("iou_threshold", 0.7)
            kept = nms_rotated(boxes, scores.flatten(), threshold, owners)[1].sort().values
            counts = (owners[kept] == images[:, None]).sum(dim=1).tolist()
        most = settings.get("max_per_img")
        return losses, [
            InstanceData(
                bboxes=RotatedBoxes(boxes[rows[:most]]),
                scores=scores.view(-1)[rows[:most]].sigmoid(),
            )
            for rows in kept.split(counts)
        ]
