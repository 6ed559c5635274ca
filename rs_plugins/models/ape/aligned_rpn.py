"""APE's RPN, trained with task-aligned assignment."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.utils import unpack_gt_instances
from mmdet.utils import InstanceList, OptConfigType, OptInstanceList
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from rs_plugins.models.ape.rpn_head import APERPNHead
from rs_plugins.models.common import task_aligned
from rs_plugins.models.common.detections import by_cell, grid_of
from rs_plugins.ops import nms_rotated


class AlignedRPNHead(APERPNHead):
    """Trained with task-aligned assignment and quality focal loss, so a score estimates an IoU.

    The paper's assignment gives a small object one positive cell or none. This head takes
    ``APERPNHead``'s arguments except its losses. In training, ``nms_pre`` is for all levels
    together.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        task_aligned.refuse_other_losses(self, options, "APERPNHead")
        super().__init__(*args, **options)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.float()

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        truths = task_aligned.GroundTruth.of(enumerate(batch_gt_instances))
        truths = truths._replace(labels=torch.zeros_like(truths.labels))
        ignored = task_aligned.ignored_of(batch_gt_instances_ignore)
        return task_aligned.dense_losses(self, cls_scores, bbox_preds, truths, ignored, "loss_rpn")

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: list[Any], proposal_cfg: OptConfigType = None
    ) -> tuple[dict[str, Tensor], InstanceList]:
        """The losses and the proposals. One call of NMS serves the batch, with images as labels."""
        objects, ignored, metas = unpack_gt_instances(batch_data_samples)
        logits, outputs = self(x)
        losses = self.loss_by_feat(logits, outputs, objects, metas, ignored)
        settings = proposal_cfg or {}
        with torch.no_grad():
            grid, scores = grid_of(logits, self.strides), by_cell(logits)[..., 0].float()
            scores, cells = scores.topk(min(settings.get("nms_pre", len(grid)), len(grid)), dim=1)
            images = torch.arange(len(cells), device=cells.device)
            image_of_row = images[:, None].expand_as(cells).flatten()
            codes = by_cell(outputs)[image_of_row, cells.flatten()].float()
            boxes = self.decode(codes, *grid.locate(cells.flatten()))
            threshold = settings.get("nms", {}).get("iou_threshold", 0.7)
            kept = nms_rotated(boxes, scores.flatten(), threshold, image_of_row)[1].sort().values
            counts = (image_of_row[kept] == images[:, None]).sum(dim=1).tolist()
        scores = scores.flatten().sigmoid()
        by_image = [rows[: settings.get("max_per_img")] for rows in kept.split(counts)]
        return losses, [
            InstanceData(bboxes=RotatedBoxes(boxes[rows]), scores=scores[rows]) for rows in by_image
        ]
