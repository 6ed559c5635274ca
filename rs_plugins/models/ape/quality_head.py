"""APE's cascade, trained so that a score estimates the IoU of its box."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.utils import InstanceList
from torch import Tensor
from torch.nn import functional

from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.models.ape.coder import decode_boxes, decode_vertices, encode_boxes, encode_vertices
from rs_plugins.models.ape.roi_head import IGNORED_IOF, APECascadeRoIHead, as_rois, jitter
from rs_plugins.models.common.boxes import as_boxes, as_quads
from rs_plugins.models.common.task_aligned import GroundTruth, ignored_of, refuse_other_losses
from rs_plugins.ops import box_iou_quadri, diff_iou_rotated_2d
from rs_plugins.ops.matching import Matches, match

# A RoI is a positive from this overlap.
_POSITIVE_IOU = 0.3
# The classification target rises from 0 to 1 between these IoUs of the final box.
_ZERO_SCORE_IOU, _FULL_SCORE_IOU = 0.25, 0.85
# To match a whole batch in one call, each image's boxes are shifted by a multiple of this.
_IMAGE_SPACING = 16384


class QualityCascadeRoIHead(APECascadeRoIHead):
    """Predicts as ``APECascadeRoIHead`` does, but is trained with soft, IoU-aware class targets.

    It trains on every proposal, so it needs no ``train_cfg``, and the host never synchronises with
    the GPU. It takes ``APECascadeRoIHead``'s arguments, but has its own losses and loss weights.

    Args:
        labels_a_view: The most jittered ground-truth boxes that are added to the proposals, as an
            average for each image of the batch.
        length_independent: Stage 1 matches by LIIoU.
    """

    def __init__(
        self, *args: Any, labels_a_view: int = 16, length_independent: bool = False, **options: Any
    ) -> None:
        refuse_other_losses(self, options, "APECascadeRoIHead")
        options["train_cfg"] = None
        super().__init__(*args, **options)
        self.labels_a_view = labels_a_view
        self.geometry = Geometry.LENGTH_INDEPENDENT if length_independent else Geometry.ROTATED

    def loss(
        self,
        x: Sequence[Tensor],
        rpn_results_list: InstanceList,
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Tensor]:
        instances = [each.gt_instances for each in batch_data_samples]
        truths = GroundTruth.of(enumerate(instances))
        ignored = ignored_of([each.get("ignored_instances") for each in batch_data_samples])
        rois = as_rois([as_boxes(each.bboxes) for each in rpn_results_list])
        rois = torch.cat([rois, self._jittered_rois(truths, len(instances))])
        # Negatives are matched to an extra last row: a dummy box with the background's label.
        boxes = functional.pad(truths.boxes, (0, 0, 0, 1), value=1)
        quads = torch.cat([*(as_quads(each.bboxes) for each in instances), as_quads(boxes[-1:])])
        labels = functional.pad(truths.labels, (0, 1), value=self.num_classes)

        logits, codes = self.bbox_head[0](x, rois)
        with torch.autocast(rois.device.type, enabled=False):
            rows, weights = _assign(rois, truths, self.geometry)
            refined = decode_boxes(rois[:, 1:], codes)
            targets = encode_boxes(rois[:, 1:], boxes[rows])[:, : codes.shape[1]]
            iou = diff_iou_rotated_2d(refined, boxes[rows])
            errors = 0.1 * (codes - targets).abs().sum(dim=1) + 2 * (1 - iou)
            # Stage 1's logits are unused, but distributed training needs every gradient.
            first_loss = errors.dot(weights) + 0 * logits.sum()

        rois = torch.cat([rois[:, :1], refined.detach()], dim=1)
        logits, codes = self.bbox_head[1](x, rois)
        with torch.autocast(rois.device.type, enabled=False):
            rows, weights = _assign(rois, truths, Geometry.ROTATED)
            targets = encode_vertices(rois[:, 1:], quads[rows])
            second_loss = 0.1 * (codes - targets).abs().sum(dim=1).dot(weights)
            found = decode_vertices(rois[:, 1:], codes.detach())
            iou = box_iou_quadri(found, quads[rows], aligned=True)
            quality = (iou - _ZERO_SCORE_IOU) / (_FULL_SCORE_IOU - _ZERO_SCORE_IOU)
            quality = quality.clamp(0, 1) * weights
            log_probs = logits.log_softmax(dim=1)
            of_class = log_probs.gather(1, labels[rows, None])[:, 0]
            entropy = -torch.lerp(log_probs[:, -1], of_class, quality)
            if ignored is not None:
                covered = _match_batch(rois, ignored, Geometry.ROTATED, Divisor.FIRST).prior_overlap
                entropy = entropy * ((covered < IGNORED_IOF) | (quality > 0))
            objects = weights.sum().clamp(min=len(instances))
        return {
            "s0.loss_bbox": first_loss / objects,
            "s1.loss_bbox": second_loss / objects,
            "s1.loss_cls": 4 * entropy.mean(),
        }

    def _jittered_rois(self, truths: GroundTruth, batch_size: int) -> Tensor:
        """Jittered ground truth as RoIs, which gives positives before the RPN is any good."""
        rows = torch.randperm(self.jittered * len(truths.boxes), device=truths.boxes.device)
        rows = rows[: self.labels_a_view * batch_size] % max(len(truths.boxes), 1)
        return torch.cat([truths.images[rows, None].float(), jitter(truths.boxes[rows])], dim=1)


def _match_batch(rois: Tensor, truths: GroundTruth, geometry: Geometry, by: Divisor) -> Matches:
    """Match each RoI with the objects of its own image."""
    priors = rois[:, 1:].to(torch.double, copy=True)
    objects = truths.boxes.to(torch.double, copy=True)
    priors[:, 0] += _IMAGE_SPACING * rois[:, 0]
    objects[:, 0] += _IMAGE_SPACING * truths.images
    return match(priors, objects, geometry, by)


def _assign(rois: Tensor, truths: GroundTruth, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """Each RoI's object, or the dummy row for a negative, and a weight that is 1 for a positive."""
    found = _match_batch(rois, truths, geometry, Divisor.UNION)
    is_positive = found.prior_overlap >= _POSITIVE_IOU
    return torch.where(is_positive, found.prior_object, len(truths.boxes)), is_positive.float()
