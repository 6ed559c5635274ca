"""Indexing the cells of a feature pyramid, and turning a head's outputs into detections."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.models.common.boxes import as_quads, in_original_image


def by_cell(levels: Sequence[Tensor]) -> Tensor:
    """Flatten ``(N, C, H, W)`` levels to ``(N, cells, C)``, in the order of ``CellGrid``."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1)


def logit(score: float) -> float:
    return torch.tensor(float(score)).logit().item()


def cells_above(
    logits: Sequence[Tensor],
    codes: Sequence[Tensor],
    strides: Sequence[int],
    min_logit: Tensor | float,
) -> list[Tensor]:
    """The scores, codes, centres and strides of the cells with a logit of ``min_logit`` or more.

    Each level is ``(1, C, H, W)``. A trace of this, for ONNX, is valid for an image of any size.
    """
    found = []
    for by_class, outputs, stride in zip(logits, codes, strides, strict=True):
        cells = (by_class.amax(dim=1).flatten().float() >= min_logit).nonzero()[:, 0]
        rows = torch.div(cells, by_class.shape[3], rounding_mode="trunc")
        centres = (torch.stack([cells - rows * by_class.shape[3], rows], dim=1) + 0.5) * stride
        cell_logits = by_class.flatten(2).index_select(2, cells)[0].T.float()
        cell_codes = outputs.flatten(2).index_select(2, cells)[0].T.float()
        found.append((cell_logits, cell_codes, centres, torch.full_like(centres[:, :1], stride)))
    by_class, *rest = (torch.cat(each) for each in zip(*found, strict=True))
    return [by_class.sigmoid(), *rest]


def final_detections(
    shapes: Tensor, scores: Tensor, test_cfg: dict[str, Any] | None, image_meta: dict[str, Any]
) -> InstanceData:
    """Apply the score threshold, NMS and box voting to ``(N, classes)`` scores and their boxes."""
    quads = in_original_image(as_quads(shapes), image_meta).float()
    arrays = (each.detach().float().cpu().numpy() for each in (quads, scores))
    found = Postprocessing.of(test_cfg).apply(*arrays)
    if (max_per_img := (test_cfg or {}).get("max_per_img", 0)) > 0:
        found = found[:max_per_img]
    return InstanceData(
        bboxes=quads.new_tensor(found.quads),
        scores=quads.new_tensor(found.scores),
        labels=quads.new_tensor(found.labels, dtype=torch.long),
    )


class CellGrid:
    """Numbers the cells of a pyramid by level, row and column. In a batch, image comes first."""

    def __init__(
        self, shapes: Sequence[Sequence[int]], strides: Sequence[int], device: torch.device
    ) -> None:
        self.level_sizes = [height * width for height, width in shapes]
        starts = [0, *itertools.accumulate(self.level_sizes[:-1])]
        self.extents, self.strides, self.starts = (
            torch.tensor(each).to(device, non_blocking=True)
            for each in ([(width, height) for height, width in shapes], strides, starts)
        )

    def __len__(self) -> int:
        return sum(self.level_sizes)

    def number(self, levels: Tensor, places: Tensor) -> Tensor:
        """The numbers of the cells at ``(..., 2)`` columns and rows of the given levels."""
        return self.starts[levels] + places[..., 1] * self.extents[levels, 0] + places[..., 0]

    def locate(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The ``(N, 2)`` centres of cells in pixels, and their ``(N, 1)`` strides."""
        cells = cells % len(self)
        levels = torch.bucketize(cells, self.starts, right=True) - 1
        within, width = cells - self.starts[levels], self.extents[levels, 0]
        strides = self.strides[levels, None]
        return (torch.stack([within % width, within // width], dim=1) + 0.5) * strides, strides


_cached_grid = functools.lru_cache(maxsize=8)(CellGrid)


def grid_of(levels: Sequence[Tensor], strides: Sequence[int]) -> CellGrid:
    return _cached_grid(tuple(each.shape[2:] for each in levels), tuple(strides), levels[0].device)
