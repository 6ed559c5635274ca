"""Which cells of the pyramid stand for which object."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rs_plugins.models.common.boxes import rotated

BACKGROUND, IGNORED = -1, -2
# Each side of a box loses this share of the short side.
POSITIVE_SHRINK, IGNORED_SHRINK = 0.5, 0.2


class CellGrid:
    """The cells of all levels, numbered level by level and then row by row."""

    def __init__(
        self, shapes: Sequence[Sequence[int]], strides: Sequence[int], device: torch.device
    ) -> None:
        self.level_sizes = [height * width for height, width in shapes]
        self.extents = torch.tensor([(width, height) for height, width in shapes], device=device)
        self.strides = torch.tensor(strides, device=device)
        sizes = self.extents.prod(dim=1)
        self.starts = sizes.cumsum(0) - sizes

    def __len__(self) -> int:
        return sum(self.level_sizes)

    def number(self, levels: Tensor, places: Tensor) -> Tensor:
        return self.starts[levels] + places[:, 1] * self.extents[levels, 0] + places[:, 0]

    def locate(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The ``(N, 2)`` centres of cells in pixels, and their ``(N, 1)`` strides."""
        levels = torch.bucketize(cells, self.starts, right=True) - 1
        within, width, strides = (
            cells - self.starts[levels],
            self.extents[levels, 0],
            self.strides[levels, None],
        )
        return (torch.stack([within % width, within // width], dim=1) + 0.5) * strides, strides

    def level_for(self, short_sides: Tensor) -> Tensor:
        """The coarsest level with four or more cells across the object, or else the finest."""
        return (
            torch.bucketize(short_sides.contiguous(), 4.0 * self.strides, right=True) - 1
        ).clamp(min=0)

    def cells_inside(self, boxes: Tensor, levels: Tensor, shrink: float) -> tuple[Tensor, Tensor]:
        """Pairs of a box's index and a cell of its level whose centre is in the shrunk box.

        A box too thin to hold a centre gets its nearest cell. The work follows the boxes' areas,
        not the number of cells.
        """
        strides, extents = self.strides[levels, None], self.extents[levels]
        centres, angles = boxes[:, :2] / strides, boxes[:, 4]
        halves = (boxes[:, 2:4] - shrink * boxes[:, 3:4]) / strides / 2
        reach = halves * angles.cos().abs()[:, None] + halves.flip(1) * angles.sin().abs()[:, None]
        first = (centres - reach - 0.5).floor().clamp(min=0).long()
        spans = (torch.minimum((centres + reach - 0.5).ceil().long() + 1, extents) - first).clamp(
            min=0
        )

        counts = spans.prod(dim=1)
        owners = torch.repeat_interleave(counts)
        within = (
            torch.arange(len(owners), device=boxes.device) - (counts.cumsum(0) - counts)[owners]
        )
        places = first[owners] + torch.stack(
            [within % spans[owners, 0], within // spans[owners, 0]], dim=1
        )
        inside = (
            rotated(places + 0.5 - centres[owners], -angles[owners]).abs() <= halves[owners]
        ).all(dim=1)
        owners, places = owners[inside], places[inside]

        near_the_map = ((centres >= -1) & (centres <= extents + 1)).all(dim=1)
        thin = (near_the_map & (torch.bincount(owners, minlength=len(boxes)) == 0)).nonzero()[:, 0]
        nearest = torch.minimum(centres[thin].floor().long().clamp(min=0), extents[thin] - 1)
        owners, places = torch.cat([owners, thin]), torch.cat([places, nearest])
        return owners, self.number(levels[owners], places)


def assign_cells(grid: CellGrid, objects: Tensor, ignored: Tensor) -> Tensor:
    """For each cell, the index of its object, ``BACKGROUND`` or ``IGNORED``.

    Both kinds of box have their long side first. An ignored object is left out of every level.
    """
    assigned = torch.full((len(grid),), BACKGROUND, device=objects.device)
    if len(ignored):
        every_level = torch.arange(len(grid.strides), device=objects.device).repeat_interleave(
            len(ignored)
        )
        assigned[grid.cells_inside(ignored.repeat(len(grid.strides), 1), every_level, 0)[1]] = (
            IGNORED
        )
    if len(objects):
        smallest_first = objects[:, 2:4].prod(dim=1).argsort(stable=True)
        objects = objects[smallest_first]
        levels = grid.level_for(objects[:, 3])
        assigned[grid.cells_inside(objects, levels, IGNORED_SHRINK)[1]] = IGNORED
        ranks, cells = grid.cells_inside(objects, levels, POSITIVE_SHRINK)
        assigned.scatter_reduce_(0, cells, ranks, "amin", include_self=False)
        assigned[cells] = smallest_first[assigned[cells]]
    return assigned
