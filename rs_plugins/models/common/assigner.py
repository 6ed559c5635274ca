"""``MaxIoUAssigner``'s result, computed without building the IoU matrix."""

import math
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import rbox2hbox
from torch import Tensor

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import Divisor, Geometry
from rs_plugins.models.common.boxes import as_boxes, as_quads
from rs_plugins.ops import box_iou_rotated
from rs_plugins.ops.inputs import for_kernel
from rs_plugins.ops.matching import match

# The IoU calculators that we can replace. The second group compares enclosing horizontal boxes,
# as all of them do if the priors are horizontal.
_PLAIN = ("BboxOverlaps2D", "RBbox2HBboxOverlaps2D", "RBboxOverlaps2D", "FastRBboxOverlaps2D")
_ENCLOSING = ("FakeRBboxOverlaps2D", "QBbox2HBboxOverlaps2D")
KNOWN_CALCULATORS = _PLAIN + _ENCLOSING


class SparseMaxIoUAssigner(MaxIoUAssigner):
    """Takes ``MaxIoUAssigner``'s arguments, for horizontal and for rotated priors.

    It corrects two faults of that class: an object that overlaps no prior is assigned none, and
    ignored regions also apply in an image that has no other objects.

    With ``spare_ignored``, a negative prior is ignored if it would not have been negative for an
    ignored object. Unlike ``ignore_iof_thr``, this works for priors larger than the object, and
    never takes a positive away from another object.
    """

    geometry = Geometry.ROTATED
    calculators: tuple[str, ...] = KNOWN_CALCULATORS

    def __init__(
        self,
        *args: Any,
        iou_calculator: dict[str, Any] | None = None,
        spare_ignored: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *args, iou_calculator=iou_calculator or dict(type="FastRBboxOverlaps2D"), **kwargs
        )
        self.spare_ignored = spare_ignored
        if reason := self.unsupported_setting(self):
            raise InputError(
                f"{type(self).__name__} cannot use {reason}. Use mmdet.MaxIoUAssigner for that."
            )

    @classmethod
    def unsupported_setting(cls, assigner: MaxIoUAssigner) -> str | None:
        """The assigner's setting, if any, that cannot work without the whole IoU matrix."""
        if (name := type(assigner.iou_calculator).__name__) not in cls.calculators:
            return f"the calculator {name}"
        return "perm_repeat_gt_cfg" if getattr(assigner, "perm_repeat_gt_cfg", None) else None

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        result = sparse_assign(
            self, self.geometry, pred_instances, gt_instances, gt_instances_ignore
        )
        if self.spare_ignored and gt_instances_ignore:
            on_ignored = sparse_assign(self, self.geometry, pred_instances, gt_instances_ignore)
            result.gt_inds[(result.gt_inds == 0) & (on_ignored.gt_inds != 0)] = -1
        return result


def sparse_assign(
    settings: MaxIoUAssigner,
    geometry: Geometry,
    pred_instances: InstanceData,
    gt_instances: InstanceData,
    gt_instances_ignore: InstanceData | None = None,
) -> AssignResult:
    """Assign by the thresholds of any ``MaxIoUAssigner``."""
    horizontal = geometry == Geometry.ROTATED and (
        get_box_tensor(pred_instances.priors).shape[-1] == 4
        or type(settings.iou_calculator).__name__ in _ENCLOSING
    )
    convert = _enclosing_boxes if horizontal else as_boxes
    plain = Geometry.HORIZONTAL if horizontal else Geometry.ROTATED
    priors, objects = convert(pred_instances.priors).detach(), convert(gt_instances.bboxes)

    ignored = None
    if settings.ignore_iof_thr > 0 and gt_instances_ignore is not None and len(gt_instances_ignore):
        divisor = Divisor.FIRST if settings.ignore_wrt_candidates else Divisor.SECOND
        covered = match(priors, convert(gt_instances_ignore.bboxes), plain, divisor).prior_overlap
        ignored = covered > settings.ignore_iof_thr
        # A row of NaN overlaps nothing, so an ignored prior cannot be an object's best match.
        priors = for_kernel(priors)[0].masked_fill(ignored[:, None], math.nan)

    min_pos_iou = settings.min_pos_iou if settings.match_low_quality else math.inf
    found = match(priors, objects, plain if horizontal else geometry, Divisor.UNION, min_pos_iou)
    overlap, assigned = found.prior_overlap, torch.full_like(found.prior_object, -1)
    if len(objects):
        threshold = settings.neg_iou_thr
        low, high = threshold if isinstance(threshold, tuple | list) else (0, threshold)
        assigned.masked_fill_((overlap >= low) & (overlap < high), 0)
        assigned = torch.where(overlap >= settings.pos_iou_thr, found.prior_object + 1, assigned)
        assigned_to = found.assigned_to
        if not settings.gt_max_assign_all:
            assigned_to = _first_claims(found.object_prior, len(priors))
        assigned = torch.where(assigned_to >= 0, assigned_to + 1, assigned)
    else:
        assigned.zero_()
    if ignored is not None:
        assigned.masked_fill_(ignored, -1)
        overlap.masked_fill_(ignored, -1)

    labels = torch.cat([assigned.new_full((1,), -1), gt_instances.labels.long()])
    return AssignResult(len(objects), assigned, overlap, labels[assigned.clamp(min=0)])


def _first_claims(object_prior: Tensor, prior_count: int) -> Tensor:
    """Like ``Matches.assigned_to``, but each object claims only the first of its tied priors."""
    objects = torch.arange(len(object_prior), device=object_prior.device)
    # The extra slot takes the objects that claim nothing.
    assigned_to = objects.new_full((prior_count + 1,), -1)
    return assigned_to.scatter_reduce_(0, object_prior, objects, "amax")[:-1]


def _enclosing_boxes(shapes: Any) -> Tensor:
    rows = get_box_tensor(shapes)
    if rows.shape[-1] == 4:
        return rows
    if rows.shape[-1] == 5:
        # MMRotate's own conversion, so that ties fall as they do with its calculators.
        return rbox2hbox(rows)
    points = as_quads(rows).view(-1, 4, 2)
    return torch.cat([points.amin(dim=1), points.amax(dim=1)], dim=1)


def box_rows(boxes: Any) -> Tensor:
    """``(N, 5)`` from a tensor or ``RotatedBoxes``, without the score column if there is one."""
    rows = get_box_tensor(boxes)
    return rows[..., :5] if rows.shape[-1] == 6 else rows


class FastRBboxOverlaps2D:
    """A drop-in for MMRotate's ``RBboxOverlaps2D``."""

    def __call__(
        self, bboxes1: Any, bboxes2: Any, mode: str = "iou", is_aligned: bool = False
    ) -> Tensor:
        return box_iou_rotated(box_rows(bboxes1), box_rows(bboxes2), mode, is_aligned)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
