"""What the one-stage heads that are taught by `aligned` share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.models.common import task_aligned
from rs_plugins.models.common.boxes import MAX_LOG_RATIO, MIN_SIDE
from rs_plugins.models.common.detections import cells_above, final_detections, logit

Config = dict[str, Any]
FIRST_LOGIT = math.log(0.005)


def started(predictor: nn.Module, bias: float) -> nn.Module:
    """With weights that give about ``bias`` everywhere."""
    for name, weight in predictor.named_parameters():
        nn.init.normal_(weight, *((bias, 0) if name.endswith("bias") else (0, 0.01)))
    return predictor


class AlignedHead(BaseDenseHead):
    """Each cell gives a box, and for each class a score that estimates the box's IoU."""

    keeps_positions_exact = True

    def __init__(self, num_classes: int, strides: Sequence[int], test_cfg: Config | None) -> None:
        super().__init__()
        self.num_classes, self.strides, self.test_cfg = num_classes, strides, test_cfg
        self.angle_coder = TASK_UTILS.build(dict(type="APECoder"))
        self.code_size = 4 + self.angle_coder.encode_size

    def init_weights(self) -> None:
        """The layers are made with theirs."""

    def encode(self, boxes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        sizes = boxes[:, 2:4].clamp(min=MIN_SIDE)
        growth = (sizes / (strides * task_aligned.CELLS_ACROSS)).log()
        angles = self.angle_coder.encode(boxes[:, 4:], sizes)
        return torch.cat([(boxes[:, :2] - centres) / strides / 2, growth, angles], dim=1)

    def decode(self, codes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        growth = codes[:, 2:4].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        # Both embeddings know the long side's angle, so the doubled one adds its vote.
        cos4, sin4, cos2, sin2 = codes[:, 4:].unbind(1)
        votes = cos4 + cos2 * cos2 - sin2 * sin2, sin4 + 2 * cos2 * sin2, cos2, sin2
        angles = self.angle_coder.decode(torch.stack(votes, dim=1), keepdim=True)
        sizes = growth * strides * task_aligned.CELLS_ACROSS
        return torch.cat([centres + 2 * codes[:, :2] * strides, sizes, angles], dim=1)

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[Config],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        truths = task_aligned.GroundTruth.of(enumerate(batch_gt_instances))
        ignored = task_aligned.ignored_of(batch_gt_instances_ignore)
        losses = task_aligned.dense_losses(self, cls_scores, bbox_preds, truths, ignored)
        return dict(zip(("loss_cls", "loss_iou", "loss_bbox"), losses, strict=True))

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_img_metas: list[Config],
        cfg: Config | None = None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        settings, results = cfg or self.test_cfg or {}, []
        for image, meta in enumerate(batch_img_metas):
            scores, codes = (
                [level[image : image + 1] for level in each] for each in (cls_scores, bbox_preds)
            )
            found = self.candidates(scores, codes, logit(Postprocessing.of(settings).min_score))
            results.append(final_detections(*found, settings, meta if rescale else {}))
        return results

    def candidates(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], least: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """One image's boxes and their ``(N, classes)`` scores, before NMS."""
        scores, *coded = cells_above(cls_scores, bbox_preds, self.strides, least)
        return self.decode(*coded), scores
