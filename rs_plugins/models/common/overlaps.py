"""IoU calculators for MMDetection's assigners."""

from typing import Any

from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from rs_plugins.ops import box_iou_rotated


def box_rows(boxes: Any) -> Tensor:
    """Five columns, from wrapped or plain boxes that may carry a score."""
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
