"""The two-stage cascade that ends in quadrilaterals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmengine.model import ModuleList
from mmengine.structures import InstanceData
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.models.ape.coder import decode_boxes, decode_vertices, encode_boxes, encode_vertices
from rs_plugins.models.ape.fused_head import FusedLevelsHead
from rs_plugins.models.common.boxes import as_boxes, as_quads
from rs_plugins.models.common.detections import final_detections
from rs_plugins.ops.matching import match

Config = dict[str, Any]

# A proposal with this share of its area on an ignored object is not taught as background. That
# covers every proposal that would have matched the object, by IoU or by LIIoU.
IGNORED_SHARE = 0.5
# RoIs go through the heads in batches, so memory does not grow with their number.
ROI_BATCH = 4096
# The spread of a disturbed label's five codes.
JITTER = (1.2, 1.5, 1.0, 1.0, 1.5)


class Truth(NamedTuple):
    boxes: Tensor
    quads: Tensor
    labels: Tensor
    ignored: Tensor

    @classmethod
    def of(cls, sample: DetDataSample) -> "Truth":
        objects, ignored = sample.gt_instances, sample.get("ignored_instances")
        boxes = as_boxes(objects.bboxes)
        return cls(
            boxes,
            as_quads(objects.bboxes),
            objects.labels,
            as_boxes(ignored.bboxes) if ignored else boxes[:0],
        )


class Sampled(NamedTuple):
    """One image's training RoIs, positives first."""

    boxes: Tensor
    labels: Tensor
    targets: Tensor
    is_label: Tensor


class APECascadeRoIHead(BaseRoIHead):
    """Stage 1 refines centre and size; stage 2 regresses four vertices and gives the score.

    ``train_cfg`` holds an ``assigner`` and a ``sampler`` for each stage. ``test_cfg`` may give
    ``score_thr``, ``nms.iou_threshold``, ``vote_iou`` and ``max_per_img``; without the last there
    is no cap.

    Args:
        num_classes: Classes, not counting background.
        in_channels: Channels of each level.
        featmap_strides: Strides of the levels to pool from.
        roi_size: Bins along each side of a RoI.
        sampling_ratio: Samples along each side of a bin.
        fc_channels: Width of the two hidden layers.
        stage_loss_weights: One weight for each stage.
        loss_cls: A softmax loss. Cross entropy by default.
        loss_bbox: Smooth L1 by default.
        refine_angle: Stage 1 also turns its boxes. This and the rest are not in the paper.
        jittered: So many disturbed copies of each label join the proposals in training, so that
            the cascade learns before the RPN has.
        objectness_share: A score is a geometric mean, in which the RPN's has this weight. The RPN
            has learnt from all the bare ground, and the cascade only from the best proposals.
    """

    keeps_positions_exact = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 256,
        featmap_strides: Sequence[int] = (4, 8, 16, 32, 64),
        roi_size: int = 7,
        sampling_ratio: int = 2,
        fc_channels: int = 1024,
        stage_loss_weights: Sequence[float] = (1.0, 1.0),
        loss_cls: Config | None = None,
        loss_bbox: Config | None = None,
        refine_angle: bool = False,
        jittered: int = 0,
        objectness_share: float = 0.0,
        train_cfg: list[Config] | None = None,
        test_cfg: Config | None = None,
        init_cfg: Config | None = None,
    ) -> None:
        if train_cfg is not None and (isinstance(train_cfg, dict) or len(train_cfg) != 2):
            raise InputError("APECascadeRoIHead needs train_cfg.rcnn to be a list of two stages.")
        if not 0 <= objectness_share < 1:
            raise InputError(f"objectness_share must be from 0 to below 1, not {objectness_share}.")
        super().__init__(train_cfg=train_cfg, test_cfg=test_cfg, init_cfg=init_cfg)
        self.num_classes, self.stage_loss_weights = num_classes, stage_loss_weights
        network = (in_channels, featmap_strides, roi_size, sampling_ratio, fc_channels, num_classes)
        self.jittered, self.objectness_share = jittered, objectness_share
        sizes = (4 + refine_angle, 8)
        self.bbox_head = ModuleList([FusedLevelsHead(*network, code_size=size) for size in sizes])
        self.loss_cls = MODELS.build(loss_cls or dict(type="mmdet.CrossEntropyLoss"))
        self.loss_bbox = MODELS.build(loss_bbox or dict(type="mmdet.SmoothL1Loss", beta=1.0))

    def init_bbox_head(self, *args: Any) -> None:
        raise InputError("APECascadeRoIHead builds its own box heads.")

    def init_mask_head(self, *args: Any) -> None:
        raise InputError("APECascadeRoIHead predicts no masks.")

    def init_assigner_sampler(self) -> None:
        self.bbox_assigner = [TASK_UTILS.build(stage["assigner"]) for stage in self.train_cfg or ()]
        self.bbox_sampler = [TASK_UTILS.build(stage["sampler"]) for stage in self.train_cfg or ()]

    def loss(
        self,
        x: Sequence[Tensor],
        rpn_results_list: list[InstanceData],
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Tensor]:
        truths = [Truth.of(sample) for sample in batch_data_samples]
        proposals = [as_boxes(results.bboxes) for results in rpn_results_list]
        if self.jittered:
            proposals = [
                torch.cat([boxes, disturbed(truth.boxes.repeat(self.jittered, 1))])
                for boxes, truth in zip(proposals, truths, strict=True)
            ]
        losses: dict[str, Tensor] = {}
        for stage, (head, weight) in enumerate(
            zip(self.bbox_head, self.stage_loss_weights, strict=True)
        ):
            batch = [self.sample(stage, *pair) for pair in zip(proposals, truths, strict=True)]
            boxes, labels, targets, is_label = map(torch.cat, zip(*batch, strict=True))
            rois = as_rois([sampled.boxes for sampled in batch])
            logits, codes = head(x, rois)
            count = max(len(rois), 1)
            class_loss = self.loss_cls(
                logits, labels, torch.ones_like(boxes[:, 0]), avg_factor=count
            )
            box_loss = self.loss_bbox(
                codes[labels < self.num_classes], targets[:, : codes.shape[1]], avg_factor=count
            )
            losses |= {
                f"s{stage}.loss_cls": weight * class_loss,
                f"s{stage}.loss_bbox": weight * box_loss,
            }
            if stage == 0:
                refined = decode_boxes(boxes, codes.detach())
                # The next sampler adds the labels again.
                proposals = [
                    refined[(rois[:, 0] == image) & ~is_label] for image in range(len(batch))
                ]
        return losses

    @torch.no_grad()
    def sample(self, stage: int, proposals: Tensor, truth: Truth) -> Sampled:
        candidates, objects = (
            InstanceData(priors=proposals),
            InstanceData(bboxes=truth.boxes, labels=truth.labels),
        )
        assigned = self.bbox_assigner[stage].assign(candidates, objects)
        if len(truth.ignored):
            covered = match(proposals, truth.ignored, Geometry.ROTATED, Divisor.FIRST).prior_overlap
            assigned.gt_inds.masked_fill_((assigned.gt_inds == 0) & (covered >= IGNORED_SHARE), -1)
        chosen = self.bbox_sampler[stage].sample(assigned, candidates, objects)

        if stage == 0:
            targets = encode_boxes(chosen.pos_priors, truth.boxes[chosen.pos_assigned_gt_inds])
        else:
            targets = encode_vertices(chosen.pos_priors, truth.quads[chosen.pos_assigned_gt_inds])
        background = torch.full_like(chosen.neg_inds, self.num_classes)
        is_label = torch.cat([chosen.pos_is_gt.bool(), torch.zeros_like(background).bool()])
        return Sampled(
            chosen.priors, torch.cat([chosen.pos_gt_labels, background]), targets, is_label
        )

    def forward(
        self,
        x: Sequence[Tensor],
        rpn_results_list: list[InstanceData],
        batch_data_samples: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Class logits and a quadrilateral for every proposal of the batch."""
        rois = as_rois([as_boxes(results.bboxes) for results in rpn_results_list])
        logits, quads = zip(*(self.judged(x, each) for each in rois.split(ROI_BATCH)), strict=True)
        return torch.cat(logits), torch.cat(quads)

    def judged(self, x: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        refined = decode_boxes(rois[:, 1:], self.bbox_head[0](x, rois)[1])
        # Stage 1 has learnt to like fragments, so its score is left out.
        logits, codes = self.bbox_head[1](x, torch.cat([rois[:, :1], refined], dim=1))
        return logits, decode_vertices(refined, codes)

    def scores(self, logits: Tensor, objectness: Tensor) -> Tensor:
        share = self.objectness_share
        return logits.softmax(dim=1)[:, :-1] ** (1 - share) * objectness[:, None] ** share

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[Config],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Config | None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        counts = [len(results) for results in rpn_results_list]
        logits, quads = self(x, rpn_results_list)
        scores = self.scores(logits, torch.cat([results.scores for results in rpn_results_list]))
        images = zip(quads.split(counts), scores.split(counts), batch_img_metas, strict=True)
        return [
            final_detections(each, by_class, rcnn_test_cfg, meta if rescale else {})
            for each, by_class, meta in images
        ]


def disturbed(boxes: Tensor) -> Tensor:
    return decode_boxes(boxes, torch.randn_like(boxes) * boxes.new_tensor(JITTER))


def as_rois(boxes_by_image: list[Tensor]) -> Tensor:
    return torch.cat(
        [
            torch.nn.functional.pad(boxes, (1, 0), value=image)
            for image, boxes in enumerate(boxes_by_image)
        ]
    )
