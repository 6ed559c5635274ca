"""APE's two-stage cascade R-CNN head, which predicts quadrilaterals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import DetDataSample
from mmdet.utils import ConfigType, InstanceList, OptConfigType
from mmengine.model import BaseModule, ModuleList
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.models.ape.coder import decode_boxes, decode_vertices, encode_boxes, encode_vertices
from rs_plugins.models.common.boxes import as_boxes, as_quads
from rs_plugins.models.common.detections import final_detections
from rs_plugins.ops import portable, roi_align_rotated
from rs_plugins.ops.matching import match

# A proposal with this share of its area on an ignored object is not used as a negative. That
# covers every proposal that would have matched the object, by IoU or by LIIoU.
IGNORED_IOF = 0.5
# RoIs go through the heads in batches, so memory does not grow with their number.
ROI_BATCH = 4096
# The standard deviations of the five deltas by which a ground-truth box is jittered.
JITTER_STDS = (1.2, 1.5, 1.0, 1.0, 1.5)


class ImageGroundTruth(NamedTuple):
    """One image's objects, as rotated boxes and as quadrilaterals, and its ignored boxes."""

    boxes: Tensor
    quads: Tensor
    labels: Tensor
    ignored: Tensor

    @classmethod
    def of(cls, sample: DetDataSample) -> "ImageGroundTruth":
        objects, ignored = sample.gt_instances, sample.get("ignored_instances")
        boxes = as_boxes(objects.bboxes)
        ignored = as_boxes(ignored.bboxes) if ignored else boxes[:0]
        return cls(boxes, as_quads(objects.bboxes), objects.labels, ignored)


class SampledRoIs(NamedTuple):
    """One image's training RoIs, positives first. Only the positives have ``targets``."""

    boxes: Tensor
    labels: Tensor
    targets: Tensor
    is_gt: Tensor


class FusedLevelsHead(BaseModule):
    """One stage's box head, with PANet's adaptive feature pooling (Liu et al. 2018).

    Each RoI is pooled from every level. Each level has its own first layer, and a maximum fuses
    the levels before the second.
    """

    def __init__(
        self,
        in_channels: int,
        strides: Sequence[int],
        roi_size: int,
        sampling_ratio: int,
        fc_channels: int,
        num_classes: int,
        code_size: int,
    ) -> None:
        predictors = [
            dict(type="Normal", name="fc_cls", std=0.01),
            dict(type="Normal", name="fc_reg", std=0.001),
        ]
        super().__init__(
            dict(type="Xavier", layer="Linear", distribution="uniform", override=predictors)
        )
        self.strides, self.roi_size, self.sampling_ratio = strides, roi_size, sampling_ratio
        self.level_fcs = nn.ModuleList(
            nn.Linear(in_channels * roi_size**2, fc_channels) for _ in strides
        )
        self.fused_fc = nn.Linear(fc_channels, fc_channels)
        self.fc_cls = nn.Linear(fc_channels, num_classes + 1)
        self.fc_reg = nn.Linear(fc_channels, code_size)

    def forward(self, levels: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits, with background last, and regression codes; both in float32."""
        per_level = [
            fc(self._pooled(levels[index], rois, self.strides[index]).flatten(1))
            for index, fc in enumerate(self.level_fcs)
        ]
        hidden = self.fused_fc(torch.stack(per_level).amax(dim=0).relu()).relu()
        return self.fc_cls(hidden).float(), self.fc_reg(hidden).float()

    def _pooled(self, level: Tensor, rois: Tensor, stride: int) -> Tensor:
        """``(K, size, size, C)`` features. An export to ONNX cannot use the native op."""
        settings = level, rois, self.roi_size, 1 / stride, self.sampling_ratio
        if torch.jit.is_tracing():
            return portable.roi_align_rotated(*settings)
        return roi_align_rotated(*settings, clockwise=True, channels_last=True).permute(0, 2, 3, 1)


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
        refine_angle: Stage 1 also regresses the angle. This and the next two are not in the paper.
        jittered: The number of jittered copies of each ground-truth box that are added to the
            proposals in training, so that the cascade has positives before the RPN is any good.
        objectness_share: The weight of the RPN's score in a geometric mean with the cascade's.
            The RPN is trained on all the background, and the cascade only on the top proposals.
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
        loss_cls: OptConfigType = None,
        loss_bbox: OptConfigType = None,
        refine_angle: bool = False,
        jittered: int = 0,
        objectness_share: float = 0.0,
        train_cfg: list[ConfigType] | None = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptConfigType = None,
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
        rpn_results_list: InstanceList,
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Tensor]:
        truths = [ImageGroundTruth.of(sample) for sample in batch_data_samples]
        proposals = [as_boxes(results.bboxes) for results in rpn_results_list]
        if self.jittered:
            proposals = [
                torch.cat([boxes, jitter(truth.boxes.repeat(self.jittered, 1))])
                for boxes, truth in zip(proposals, truths, strict=True)
            ]
        losses: dict[str, Tensor] = {}
        stages = zip(self.bbox_head, self.stage_loss_weights, strict=True)
        for stage, (head, weight) in enumerate(stages):
            batch = [self.sample(stage, *pair) for pair in zip(proposals, truths, strict=True)]
            boxes, labels, targets, is_gt = map(torch.cat, zip(*batch, strict=True))
            rois = as_rois([sampled.boxes for sampled in batch])
            logits, codes = head(x, rois)
            count = max(len(rois), 1)
            loss_cls = self.loss_cls(logits, labels, torch.ones_like(boxes[:, 0]), avg_factor=count)
            positives = codes[labels < self.num_classes]
            loss_bbox = self.loss_bbox(positives, targets[:, : codes.shape[1]], avg_factor=count)
            losses[f"s{stage}.loss_cls"] = weight * loss_cls
            losses[f"s{stage}.loss_bbox"] = weight * loss_bbox
            if stage == 0:
                refined = decode_boxes(boxes, codes.detach())
                # Ground-truth boxes are dropped, since the next stage's sampler adds them again.
                proposals = [refined[(rois[:, 0] == image) & ~is_gt] for image in range(len(batch))]
        return losses

    @torch.no_grad()
    def sample(self, stage: int, proposals: Tensor, truth: ImageGroundTruth) -> SampledRoIs:
        candidates = InstanceData(priors=proposals)
        objects = InstanceData(bboxes=truth.boxes, labels=truth.labels)
        assigned = self.bbox_assigner[stage].assign(candidates, objects)
        if len(truth.ignored):
            covered = match(proposals, truth.ignored, Geometry.ROTATED, Divisor.FIRST).prior_overlap
            assigned.gt_inds.masked_fill_((assigned.gt_inds == 0) & (covered >= IGNORED_IOF), -1)
        chosen = self.bbox_sampler[stage].sample(assigned, candidates, objects)

        if stage == 0:
            targets = encode_boxes(chosen.pos_priors, truth.boxes[chosen.pos_assigned_gt_inds])
        else:
            targets = encode_vertices(chosen.pos_priors, truth.quads[chosen.pos_assigned_gt_inds])
        background = torch.full_like(chosen.neg_inds, self.num_classes)
        is_gt = torch.cat([chosen.pos_is_gt.bool(), torch.zeros_like(background).bool()])
        labels = torch.cat([chosen.pos_gt_labels, background])
        return SampledRoIs(chosen.priors, labels, targets, is_gt)

    def forward(
        self,
        x: Sequence[Tensor],
        rpn_results_list: InstanceList,
        batch_data_samples: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Class logits and a quadrilateral for every proposal of the batch."""
        rois = as_rois([as_boxes(results.bboxes) for results in rpn_results_list])
        logits, quads = zip(
            *(self.forward_rois(x, each) for each in rois.split(ROI_BATCH)), strict=True
        )
        return torch.cat(logits), torch.cat(quads)

    def forward_rois(self, x: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """Run both stages on ``(K, 6)`` RoIs, and return class logits and quadrilaterals."""
        # Stage 1's logits are not used: LIIoU trains it to give parts of objects high scores.
        refined = decode_boxes(rois[:, 1:], self.bbox_head[0](x, rois)[1])
        logits, codes = self.bbox_head[1](x, torch.cat([rois[:, :1], refined], dim=1))
        return logits, decode_vertices(refined, codes)

    def scores(self, logits: Tensor, objectness: Tensor) -> Tensor:
        share = self.objectness_share
        return logits.softmax(dim=1)[:, :-1] ** (1 - share) * objectness[:, None] ** share

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: InstanceList,
        rcnn_test_cfg: OptConfigType,
        rescale: bool = False,
    ) -> InstanceList:
        counts = [len(results) for results in rpn_results_list]
        logits, quads = self(x, rpn_results_list)
        scores = self.scores(logits, torch.cat([results.scores for results in rpn_results_list]))
        images = zip(quads.split(counts), scores.split(counts), batch_img_metas, strict=True)
        return [
            final_detections(each, by_class, rcnn_test_cfg, meta if rescale else {})
            for each, by_class, meta in images
        ]


def jitter(boxes: Tensor) -> Tensor:
    return decode_boxes(boxes, torch.randn_like(boxes) * boxes.new_tensor(JITTER_STDS))


def as_rois(boxes_by_image: list[Tensor]) -> Tensor:
    """Join the images' boxes, with the image's index as a new first column."""
    return torch.cat(
        [functional.pad(boxes, (1, 0), value=image) for image, boxes in enumerate(boxes_by_image)]
    )
