"""The paper's assignment of the pyramid's cells to objects, for the RPN."""

import torch
from torch import Tensor

from rs_plugins.models.common.boxes import rotated
from rs_plugins.models.common.detections import CellGrid

BACKGROUND, IGNORED = -1, -2
# A box's positive and ignored regions are the box with both sides shortened by these shares of h.
POSITIVE_SHRINK, IGNORED_SHRINK = 0.5, 0.2


def _cells_inside(
    grid: CellGrid, boxes: Tensor, levels: Tensor, shrink: float
) -> tuple[Tensor, Tensor]:
    """The cells, on each box's level, whose centres lie in the shrunk box: (box indices, cells).

    A box too thin to hold a centre gets its nearest cell. Only cells near a box are tested, so
    the cost does not depend on the size of the map.
    """
    strides, extents = grid.strides[levels, None], grid.extents[levels]
    centres, angles = boxes[:, :2] / strides, boxes[:, 4]
    halves = (boxes[:, 2:4] - shrink * boxes[:, 3:4]) / strides / 2
    reach = halves * angles.cos().abs()[:, None] + halves.flip(1) * angles.sin().abs()[:, None]
    first = (centres - reach - 0.5).floor().clamp(min=0).long()
    spans = (torch.minimum((centres + reach - 0.5).ceil().long() + 1, extents) - first).clamp(min=0)

    counts = spans.prod(dim=1)
    owners = torch.repeat_interleave(counts)
    within = torch.arange(len(owners), device=boxes.device) - (counts.cumsum(0) - counts)[owners]
    widths = spans[owners, 0]
    places = first[owners] + torch.stack([within % widths, within // widths], dim=1)
    local = rotated(places + 0.5 - centres[owners], -angles[owners])
    inside = (local.abs() <= halves[owners]).all(dim=1)
    owners, places = owners[inside], places[inside]

    near_the_map = ((centres >= -1) & (centres <= extents + 1)).all(dim=1)
    thin = (near_the_map & (torch.bincount(owners, minlength=len(boxes)) == 0)).nonzero()[:, 0]
    nearest = torch.minimum(centres[thin].floor().long().clamp(min=0), extents[thin] - 1)
    owners, places = torch.cat([owners, thin]), torch.cat([places, nearest])
    return owners, grid.number(levels[owners], places)


def assign_cells(grid: CellGrid, objects: Tensor, ignored: Tensor) -> Tensor:
    """For each cell, the index of its object, ``BACKGROUND`` or ``IGNORED``.

    All boxes must have ``w >= h``. The cells of an ignored object are ignored on every level.
    """
    assigned = torch.full((len(grid),), BACKGROUND, device=objects.device)
    if len(ignored):
        count = len(grid.strides)
        levels = torch.arange(count, device=objects.device).repeat_interleave(len(ignored))
        assigned[_cells_inside(grid, ignored.repeat(count, 1), levels, 0)[1]] = IGNORED
    if len(objects):
        smallest_first = objects[:, 2:4].prod(dim=1).argsort(stable=True)
        objects = objects[smallest_first]
        # The coarsest level with four or more cells across the short side, or else the finest.
        levels = torch.bucketize(objects[:, 3].contiguous(), 4.0 * grid.strides, right=True)
        levels = (levels - 1).clamp(min=0)
        assigned[_cells_inside(grid, objects, levels, IGNORED_SHRINK)[1]] = IGNORED
        ranks, cells = _cells_inside(grid, objects, levels, POSITIVE_SHRINK)
        # A cell inside several objects goes to the smallest.
        assigned.scatter_reduce_(0, cells, ranks, "amin", include_self=False)
        assigned[cells] = smallest_first[assigned[cells]]
    return assigned
