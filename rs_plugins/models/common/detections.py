"""From a head's outputs to an image's detections."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from rs_plugins.models.common.boxes import as_quads, in_original_image
from rs_plugins.ops import nms_quadri


def by_cell(levels: Sequence[Tensor]) -> Tensor:
    """``(N, cells, C)``, with cells level by level and then row by row."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)


def final_detections(
    shapes: Tensor, scores: Tensor, test_cfg: dict[str, Any] | None, image_meta: dict[str, Any]
) -> InstanceData:
    """Threshold ``(N, classes)`` scores, suppress within each class, and give quadrilaterals."""
    settings = test_cfg or {}
    rows, labels = (scores > settings.get("score_thr", 0.05)).nonzero(as_tuple=True)
    quads = in_original_image(as_quads(shapes[rows]), image_meta)
    found, keep = nms_quadri(
        quads, scores[rows, labels], settings.get("nms", {}).get("iou_threshold", 0.1), labels
    )
    result = InstanceData(bboxes=found[:, :8], scores=found[:, 8], labels=labels[keep])
    return result[: settings["max_per_img"]] if settings.get("max_per_img", -1) > 0 else result
