"""Length-independent IoU, as a calculator and as an assigner."""

from typing import Any

from torch import Tensor

from rs_plugins.geometry.overlap import Geometry
from rs_plugins.models.common.assigner import FastRBboxOverlaps2D, SparseMaxIoUAssigner, box_rows
from rs_plugins.ops import liiou


class LIIoUOverlaps(FastRBboxOverlaps2D):
    """Takes ``(targets, proposals)``, the order in which MMDetection's assigners call it.

    ``mode="iof"``, which assigners use for ignored regions, gives the ordinary IoF.
    """

    def __call__(
        self, bboxes1: Any, bboxes2: Any, mode: str = "iou", is_aligned: bool = False
    ) -> Tensor:
        if mode != "iou":
            return super().__call__(bboxes1, bboxes2, mode, is_aligned)
        return liiou(box_rows(bboxes2), box_rows(bboxes1), is_aligned).t()


class LIIoUAssigner(SparseMaxIoUAssigner):
    """Assigns by length-independent IoU, so that a proposal on part of a long object is positive.

    It takes ``MaxIoUAssigner``'s arguments. An ``iou_calculator`` inherited from a stock config
    is accepted and not used.
    """

    geometry = Geometry.LENGTH_INDEPENDENT
    calculators = ("LIIoUOverlaps",)

    def __init__(
        self, *args: Any, iou_calculator: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, iou_calculator=dict(type="LIIoUOverlaps"), **kwargs)
