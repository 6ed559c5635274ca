"""The cells of a pyramid's levels, by number."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


class CellGrid:
    """Numbered level by level and then row by row. In a batch, each image's follow the last's."""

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
        return self.starts[levels] + places[..., 1] * self.extents[levels, 0] + places[..., 0]

    def locate(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The ``(N, 2)`` centres of cells in pixels, and their ``(N, 1)`` strides."""
        cells = cells % len(self)
        levels = torch.bucketize(cells, self.starts, right=True) - 1
        within, width = cells - self.starts[levels], self.extents[levels, 0]
        strides = self.strides[levels, None]
        return (torch.stack([within % width, within // width], dim=1) + 0.5) * strides, strides


_remembered = functools.lru_cache(maxsize=8)(CellGrid)


def grid_of(levels: Sequence[Tensor], strides: Sequence[int]) -> CellGrid:
    return _remembered(tuple(each.shape[2:] for each in levels), tuple(strides), levels[0].device)
