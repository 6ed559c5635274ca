"""DFSNet's two stages, for MMRotate's ``RefineSingleStageDetector``."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.utils import InstanceList, OptConfigType
from mmengine.structures import InstanceData
from mmrotate.models import RotatedRetinaHead, S2AHead, S2ARefineHead
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from rs_plugins.models.common.boxes import as_boxes
from rs_plugins.models.common.detections import by_cell, final_detections
from rs_plugins.models.dfsnet.layers import Boxes


def _as_rotated(instances: InstanceData) -> InstanceData:
    boxes = as_boxes(instances.bboxes)
    labels = instances.get("labels", boxes.new_zeros(len(boxes), dtype=torch.long))
    return InstanceData(bboxes=RotatedBoxes(boxes), labels=labels)


class _StageMixin:
    """The changes that both stages make to MMRotate's RetinaNet head."""

    keeps_positions_exact = True

    def forward_single(self, x: Tensor) -> tuple[Tensor, ...]:
        # Boxes are decoded and losses taken in float32, whatever the convolutions ran in.
        return tuple(output.float() for output in RotatedRetinaHead.forward_single(self, x))

    def _get_targets_single(
        self: Any,
        flat_anchors: Any,
        valid_flags: Tensor,
        gt_instances: InstanceData,
        img_meta: dict,
        gt_instances_ignore: InstanceData | None = None,
        unmap_outputs: bool = True,
    ) -> tuple[Any, ...]:
        """Accept boxes of any type, and keep anchors on ignored objects out of the negatives."""
        targets = RotatedRetinaHead._get_targets_single(
            self, flat_anchors, valid_flags, _as_rotated(gt_instances), img_meta
        )
        if gt_instances_ignore:
            # Assigning to the ignored objects finds their anchors. `ignore_iof_thr` would miss
            # every anchor that is much larger than its object.
            anchors, ignored = InstanceData(priors=flat_anchors), _as_rotated(gt_instances_ignore)
            on_ignored = self.assigner.assign(anchors, ignored).gt_inds != 0
            labels, label_weights = targets[:2]
            label_weights[on_ignored & (labels == self.num_classes)] = 0
        return targets


class HorizontalToOrientedHead(_StageMixin, S2AHead):
    """Stage 1: regresses each cell's square anchor to an oriented box. Arguments as ``S2AHead``."""


class DFSRefineHead(_StageMixin, S2ARefineHead):
    """Stage 2: plain class and box convolutions on the features that ``frm_cfg`` selects.

    It takes ``S2ARefineHead``'s arguments and predicts quadrilaterals. ``test_cfg`` may give
    ``score_thr``, ``nms.iou_threshold`` and ``max_per_img``; without the last there is no cap.
    """

    def _init_layers(self) -> None:
        RotatedRetinaHead._init_layers(self)

    @torch.no_grad()
    def predict_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        rois: Boxes,
        batch_img_metas: list[dict],
        cfg: OptConfigType = None,
        rescale: bool = False,
    ) -> InstanceList:
        settings, results = cfg or self.test_cfg, []
        for scores, codes, priors, meta in zip(
            by_cell(cls_scores), by_cell(bbox_preds), rois, batch_img_metas, strict=True
        ):
            boxes = self.bbox_coder.decode(RotatedBoxes(torch.cat(list(priors))), codes)
            meta = meta if rescale else {}
            results.append(final_detections(as_boxes(boxes), scores.sigmoid(), settings, meta))
        return results
