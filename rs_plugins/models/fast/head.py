"""A head of one convolution a level."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.models.common import aligned
from rs_plugins.models.common.boxes import MAX_LOG_RATIO, MIN_SIDE
from rs_plugins.models.common.detections import cells_above, final_detections, logit

Config = dict[str, Any]
_FIRST_SCORE = 0.005


class _Predictor(nn.Module):
    def __init__(self, in_channels: Sequence[int], outputs: int, bias: float) -> None:
        super().__init__()
        self.quarters = nn.Conv2d(in_channels[0], 4 * outputs, 1)
        self.levels = nn.ModuleList(nn.Conv2d(each, outputs, 1) for each in in_channels)
        for name, weight in self.named_parameters():
            nn.init.normal_(weight, *((bias, 0) if name.endswith("bias") else (0, 0.01)))

    def forward(self, x: Sequence[Tensor]) -> list[Tensor]:
        whole = (layer(level) for layer, level in zip(self.levels, x, strict=True))
        return [functional.pixel_shuffle(self.quarters(x[0]), 2), *whole]


class FastHead(BaseDenseHead):
    """Each cell gives a box, and for each class a score that estimates the box's IoU.

    The finest level also gives one for each quarter of a cell, which parts crowded objects at far
    less cost than a finer map. ``test_cfg`` may give ``score_thr`` and ``nms.iou_threshold``.
    ``train_cfg`` is not used.

    Args:
        num_classes: Classes, not counting background.
        in_channels: Of each level.
        strides: Of each level.
    """

    keeps_positions_exact = True

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
    ) -> None:
        super().__init__()
        self.num_classes, self.test_cfg = num_classes, test_cfg
        self.strides = [strides[0] // 2, *strides]
        self.angle_coder = TASK_UTILS.build(dict(type="APECoder"))
        size = 4 + self.angle_coder.encode_size
        self.conv_cls = _Predictor(in_channels, num_classes, math.log(_FIRST_SCORE))
        self.conv_reg = _Predictor(in_channels, size, 0)

    def init_weights(self) -> None:
        """The predictors are made with theirs."""

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return self.conv_cls(x), self.conv_reg(x)

    def encode(self, boxes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        sizes = boxes[:, 2:4].clamp(min=MIN_SIDE)
        growth = (sizes / (strides * aligned.CELLS_ACROSS)).log()
        angles = self.angle_coder.encode(boxes[:, 4:], sizes)
        return torch.cat([(boxes[:, :2] - centres) / strides / 2, growth, angles], dim=1)

    def decode(self, codes: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        growth = codes[:, 2:4].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        # Both embeddings know the long side's angle, so the doubled one adds its vote.
        cos4, sin4, cos2, sin2 = codes[:, 4:].unbind(1)
        votes = cos4 + cos2 * cos2 - sin2 * sin2, sin4 + 2 * cos2 * sin2, cos2, sin2
        angles = self.angle_coder.decode(torch.stack(votes, dim=1), keepdim=True)
        sizes = growth * strides * aligned.CELLS_ACROSS
        return torch.cat([centres + 2 * codes[:, :2] * strides, sizes, angles], dim=1)

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[Config],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        truths = aligned.Truths.of(enumerate(batch_gt_instances))
        ignored = aligned.ignored_of(batch_gt_instances_ignore)
        losses = aligned.dense_losses(self, cls_scores, bbox_preds, truths, ignored)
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
            found = self.candidates(scores, codes, logit(settings.get("score_thr", 0.05)))
            results.append(final_detections(*found, settings, meta if rescale else {}))
        return results

    def candidates(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], least: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """One image's boxes and their ``(N, classes)`` scores, before NMS."""
        scores, *coded = cells_above(cls_scores, bbox_preds, self.strides, least)
        return self.decode(*coded), scores
