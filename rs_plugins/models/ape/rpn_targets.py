"""Which cells of the pyramid stand for which object."""

import torch
from torch import Tensor

from rs_plugins.models.common.boxes import rotated
from rs_plugins.models.common.detections import CellGrid

BACKGROUND, IGNORED = -1, -2
# Each side of a box loses this share of the short side.
POSITIVE_SHRINK, IGNORED_SHRINK = 0.5, 0.2


def _level_for(grid: CellGrid, short_sides: Tensor) -> Tensor:
    """The coarsest level with four or more cells across the object, or else the finest."""
    return (torch.bucketize(short_sides.contiguous(), 4.0 * grid.strides, right=True) - 1).clamp(
        min=0
    )


def _cells_inside(
    grid: CellGrid, boxes: Tensor, levels: Tensor, shrink: float
) -> tuple[Tensor, Tensor]:
    """Pairs of a box's index and a cell of its level whose centre is in the shrunk box.

    A box too thin to hold a centre gets its nearest cell. The work follows the boxes' areas,
    not the number of cells.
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
    places = first[owners] + torch.stack(
        [within % spans[owners, 0], within // spans[owners, 0]], dim=1
    )
    inside = (rotated(places + 0.5 - centres[owners], -angles[owners]).abs() <= halves[owners]).all(
        dim=1
    )
    owners, places = owners[inside], places[inside]

    near_the_map = ((centres >= -1) & (centres <= extents + 1)).all(dim=1)
    thin = (near_the_map & (torch.bincount(owners, minlength=len(boxes)) == 0)).nonzero()[:, 0]
    nearest = torch.minimum(centres[thin].floor().long().clamp(min=0), extents[thin] - 1)
    owners, places = torch.cat([owners, thin]), torch.cat([places, nearest])
    return owners, grid.number(levels[owners], places)


def assign_cells(grid: CellGrid, objects: Tensor, ignored: Tensor) -> Tensor:
    """For each cell, the index of its object, ``BACKGROUND`` or ``IGNORED``.

    Both kinds of box have their long side first. An ignored object is left out of every level.
    """
    assigned = torch.full((len(grid),), BACKGROUND, device=objects.device)
    if len(ignored):
        every_level = torch.arange(len(grid.strides), device=objects.device).repeat_interleave(
            len(ignored)
        )
        assigned[_cells_inside(grid, ignored.repeat(len(grid.strides), 1), every_level, 0)[1]] = (
            IGNORED
        )
    if len(objects):
        smallest_first = objects[:, 2:4].prod(dim=1).argsort(stable=True)
        objects = objects[smallest_first]
        levels = _level_for(grid, objects[:, 3])
        assigned[_cells_inside(grid, objects, levels, IGNORED_SHRINK)[1]] = IGNORED
        ranks, cells = _cells_inside(grid, objects, levels, POSITIVE_SHRINK)
        assigned.scatter_reduce_(0, cells, ranks, "amin", include_self=False)
        assigned[cells] = smallest_first[assigned[cells]]
    return assigned
