"""Native ops for rotated boxes and quadrilaterals. They need only torch.

A box is ``(cx, cy, w, h, theta)``, with theta in radians from +x towards +y. A quadrilateral is
``(x1, y1, ..., x4, y4)``. An empty shape, or a row with a NaN, an infinity or a negative side,
overlaps nothing.
"""

from rs_plugins.ops.deform_conv import DeformAlignConv2d, deform_align_conv2d
from rs_plugins.ops.nms import nms_quadri, nms_rotated
from rs_plugins.ops.overlaps import box_iou_quadri, box_iou_rotated, diff_iou_rotated_2d, liiou
from rs_plugins.ops.roi_align import roi_align_rotated

__all__ = [
    "DeformAlignConv2d",
    "box_iou_quadri",
    "box_iou_rotated",
    "deform_align_conv2d",
    "diff_iou_rotated_2d",
    "liiou",
    "nms_quadri",
    "nms_rotated",
    "roi_align_rotated",
]
