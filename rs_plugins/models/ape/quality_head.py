"""APE's cascade, with scores that know their boxes' quality."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.models.ape.coder import decode_boxes, decode_vertices, encode_boxes, encode_vertices
from rs_plugins.models.ape.roi_head import IGNORED_SHARE, APECascadeRoIHead, as_rois, disturbed
from rs_plugins.models.common.boxes import as_boxes, as_quads
from rs_plugins.models.common.task_aligned import GroundTruth, ignored_of, refuse_other_losses
from rs_plugins.ops import box_iou_quadri, diff_iou_rotated_2d
from rs_plugins.ops.matching import match

# A RoI learns to move onto an object from this overlap.
_LEAST_IOU = 0.3
# A score rises from 0 to 1 between these IoUs of the finished box.
_WORTHLESS, _PERFECT = 0.25, 0.85
# The images of a batch are matched in one call, laid out so many pixels apart.
_APART = 16384


def _apart(boxes: Tensor, images: Tensor) -> Tensor:
    return torch.cat(
        [boxes[:, :1].double() + _APART * images[:, None], boxes[:, 1:].double()], dim=1
    )


class QualityCascadeRoIHead(APECascadeRoIHead):
    """The same network and prediction. A batch is taught at once, with no wait for the device.

    Every proposal is a sample, so ``train_cfg`` is not used, and it has losses of its own.
    The other arguments are ``APECascadeRoIHead``'s.

    Args:
        labels_a_view: At most so many disturbed labels join each view's proposals, on average.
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
        rpn_results_list: list[InstanceData],
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Tensor]:
        instances = [each.gt_instances for each in batch_data_samples]
        truths = GroundTruth.of(enumerate(instances))
        ignored = ignored_of([each.get("ignored_instances") for each in batch_data_samples])
        rois = as_rois([as_boxes(each.bboxes) for each in rpn_results_list])
        rois = torch.cat([rois, self._near_labels(truths, len(instances))])
        # A last row stands for no object.
        boxes = functional.pad(truths.boxes, (0, 0, 0, 1), value=1)
        quads = torch.cat([*(as_quads(each.bboxes) for each in instances), as_quads(boxes[-1:])])
        labels = functional.pad(truths.labels, (0, 1), value=self.num_classes)

        logits, codes = self.bbox_head[0](x, rois)
        with torch.autocast(rois.device.type, enabled=False):
            rows, weights = _matched(rois, truths, self.geometry)
            refined = decode_boxes(rois[:, 1:], codes)
            targets = encode_boxes(rois[:, 1:], boxes[rows])[:, : codes.shape[1]]
            iou = diff_iou_rotated_2d(refined, boxes[rows])
            misfit = 0.1 * (codes - targets).abs().sum(dim=1) + 2 * (1 - iou)
            # Distributed training stops if a weight gets no gradient.
            first = misfit.dot(weights) + 0 * logits.sum()

        rois = torch.cat([rois[:, :1], refined.detach()], dim=1)
        logits, codes = self.bbox_head[1](x, rois)
        with torch.autocast(rois.device.type, enabled=False):
            rows, weights = _matched(rois, truths, Geometry.ROTATED)
            targets = encode_vertices(rois[:, 1:], quads[rows])
            second = 0.1 * (codes - targets).abs().sum(dim=1).dot(weights)
            found = decode_vertices(rois[:, 1:], codes.detach())
            iou = box_iou_quadri(found, quads[rows], aligned=True)
            quality = ((iou - _WORTHLESS) / (_PERFECT - _WORTHLESS)).clamp(0, 1) * weights
            likelihoods = logits.log_softmax(dim=1)
            entropy = -torch.lerp(
                likelihoods[:, -1], likelihoods.gather(1, labels[rows, None])[:, 0], quality
            )
            if ignored is not None:
                covered = match(
                    _apart(rois[:, 1:], rois[:, 0]),
                    _apart(ignored.boxes, ignored.images),
                    Geometry.ROTATED,
                    Divisor.FIRST,
                ).prior_overlap
                entropy = entropy * ((covered < IGNORED_SHARE) | (quality > 0))
            objects = weights.sum().clamp(min=len(instances))
        return {
            "s0.loss_bbox": first / objects,
            "s1.loss_bbox": second / objects,
            "s1.loss_cls": 4 * entropy.mean(),
        }

    def _near_labels(self, truths: GroundTruth, views: int) -> Tensor:
        """RoIs that let the cascade learn before the RPN has."""
        rows = torch.randperm(self.jittered * len(truths.boxes), device=truths.boxes.device)
        rows = rows[: self.labels_a_view * views] % max(len(truths.boxes), 1)
        return torch.cat([truths.images[rows, None].float(), disturbed(truths.boxes[rows])], dim=1)


def _matched(rois: Tensor, truths: GroundTruth, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """Each RoI's object, or the row past the last; and 1 where it has one."""
    found = match(_apart(rois[:, 1:], rois[:, 0]), _apart(truths.boxes, truths.images), geometry)
    has_one = found.prior_overlap >= _LEAST_IOU
    return torch.where(has_one, found.prior_object, len(truths.boxes)), has_one.float()
