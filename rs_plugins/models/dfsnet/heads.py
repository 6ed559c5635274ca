"""DFSNet's two stages, for MMRotate's ``RefineSingleStageDetector``."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from mmrotate.models import RotatedRetinaHead, S2AHead, S2ARefineHead
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from rs_plugins.models.common.boxes import as_boxes
from rs_plugins.models.common.detections import by_cell, final_detections
from rs_plugins.models.dfsnet.layers import Boxes

Config = dict[str, Any]


class _Stage:
    """What both stages change in MMRotate's RetinaNet head."""

    keeps_positions_exact = True

    def forward_single(self, x: Tensor) -> tuple[Tensor, ...]:
        # Boxes are decoded and losses taken in float32, whatever the convolutions ran in.
        return tuple(output.float() for output in RotatedRetinaHead.forward_single(self, x))

    def _get_targets_single(
        self: Any,
        flat_anchors: Any,
        valid_flags: Tensor,
        gt_instances: InstanceData,
        img_meta: Config,
        gt_instances_ignore: InstanceData | None = None,
        unmap_outputs: bool = True,
    ) -> tuple[Any, ...]:
        """Takes labels of any box type, and teaches no ignored object as background."""
        objects = InstanceData(
            bboxes=RotatedBoxes(as_boxes(gt_instances.bboxes)), labels=gt_instances.labels
        )
        targets = RotatedRetinaHead._get_targets_single(
            self, flat_anchors, valid_flags, objects, img_meta
        )
        if gt_instances_ignore:
            labels, label_weights = targets[:2]
            label_weights[
                self._on_ignored(flat_anchors, gt_instances_ignore) & (labels == self.num_classes)
            ] = 0
        return targets

    def _on_ignored(self: Any, anchors: Any, ignored: InstanceData) -> Tensor:
        """The anchors that would not have been background had the objects counted.

        An anchor's share inside the object would miss these for any object smaller than it.
        """
        boxes = as_boxes(ignored.bboxes)
        objects = InstanceData(
            bboxes=RotatedBoxes(boxes), labels=boxes.new_zeros(len(boxes), dtype=torch.long)
        )
        return self.assigner.assign(InstanceData(priors=anchors), objects).gt_inds != 0


class HorizontalToOrientedHead(_Stage, S2AHead):
    """Stage 1: from one square anchor a cell to an oriented box. Takes ``S2AHead``'s arguments."""


class DFSRefineHead(_Stage, S2ARefineHead):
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
        batch_img_metas: list[Config],
        cfg: Config | None = None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        results = []
        for scores, codes, priors, meta in zip(
            by_cell(cls_scores), by_cell(bbox_preds), rois, batch_img_metas, strict=True
        ):
            boxes = self.bbox_coder.decode(RotatedBoxes(torch.cat(list(priors))), codes)
            results.append(
                final_detections(
                    as_boxes(boxes), scores.sigmoid(), cfg or self.test_cfg, meta if rescale else {}
                )
            )
        return results
