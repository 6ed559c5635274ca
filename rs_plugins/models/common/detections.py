"""From a head's outputs to an image's detections."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from rs_plugins.geometry.voting import voted
from rs_plugins.models.common.boxes import as_quads, in_original_image
from rs_plugins.ops import nms_quadri


def by_cell(levels: Sequence[Tensor]) -> Tensor:
    """``(N, cells, C)``, with cells level by level and then row by row."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)


def logit(score: float) -> float:
    return torch.tensor(float(score)).logit().item()


def cells_above(
    logits: Sequence[Tensor], codes: Sequence[Tensor], strides: Sequence[int], least: Tensor | float
) -> list[Tensor]:
    """The scores, codes, centres and strides of one image's cells with a logit of ``least`` up.

    Each level is ``(1, C, H, W)``. It can be traced for an image of any size.
    """
    found = []
    for by_class, outputs, stride in zip(logits, codes, strides, strict=True):
        cells = (by_class.amax(dim=1).flatten().float() >= least).nonzero()[:, 0]
        rows = torch.div(cells, by_class.shape[3], rounding_mode="trunc")
        centres = (torch.stack([cells - rows * by_class.shape[3], rows], dim=1) + 0.5) * stride
        chosen = (
            each.flatten(2).index_select(2, cells)[0].T.float() for each in (by_class, outputs)
        )
        found.append((*chosen, centres, torch.full_like(centres[:, :1], stride)))
    by_class, *rest = (torch.cat(each) for each in zip(*found, strict=True))
    return [by_class.sigmoid(), *rest]


def final_detections(
    shapes: Tensor, scores: Tensor, test_cfg: dict[str, Any] | None, image_meta: dict[str, Any]
) -> InstanceData:
    """Threshold ``(N, classes)`` scores, suppress within each class, and give quadrilaterals.

    With a ``vote_iou``, each is the mean of the boxes that overlap it by so much.
    """
    settings = test_cfg or {}
    rows, labels = (scores > settings.get("score_thr", 0.05)).nonzero(as_tuple=True)
    quads, scores = in_original_image(as_quads(shapes[rows]), image_meta), scores[rows, labels]
    found, keep = nms_quadri(
        quads, scores, settings.get("nms", {}).get("iou_threshold", 0.1), labels
    )
    if least := settings.get("vote_iou"):
        boxes, weights, classes, kept = (
            each.detach().cpu().numpy() for each in (quads.float(), scores.float(), labels, keep)
        )
        found[:, :8] = found.new_tensor(voted(boxes, weights, classes, kept, least))
    result = InstanceData(bboxes=found[:, :8], scores=found[:, 8], labels=labels[keep])
    return result[: settings["max_per_img"]] if settings.get("max_per_img", -1) > 0 else result
