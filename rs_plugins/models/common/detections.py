"""From a head's outputs to an image's detections."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.models.common.boxes import as_quads, in_original_image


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
    """Post-process candidates and their ``(N, classes)`` scores, and give quadrilaterals."""
    quads = in_original_image(as_quads(shapes), image_meta).float()
    arrays = (each.detach().float().cpu().numpy() for each in (quads, scores))
    found, most = Postprocessing.of(test_cfg).apply(*arrays), (test_cfg or {}).get("max_per_img", 0)
    found = found[:most] if most > 0 else found
    return InstanceData(
        bboxes=quads.new_tensor(found.quads),
        scores=quads.new_tensor(found.scores),
        labels=quads.new_tensor(found.labels, dtype=torch.long),
    )
