"""Which windows of a scene go through a model, at what magnification and in which views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rs_plugins.scenes.preprocessing import Tiling
from rs_plugins.scenes.regions import Region
from rs_plugins.scenes.tiling import aligned_zoom, tile_cores, tile_windows
from rs_plugins.scenes.views import View


class Step(NamedTuple):
    """One run of the network."""

    grid: int
    window: int
    view: int


@dataclass(frozen=True)
class Grid:
    """The tiles of one magnification."""

    zoom: Sequence[float]
    windows: np.ndarray
    views: Sequence[View]
    possible: np.ndarray
    """Which windows hold any of the scene."""
    wanted: np.ndarray

    @cached_property
    def cores(self) -> np.ndarray:
        return tile_cores(self.windows)


@dataclass(frozen=True)
class TilePlan:
    size: Sequence[int]
    grids: Sequence[Grid]

    @classmethod
    def of(
        cls,
        size: Sequence[int],
        zoom: Sequence[float],
        tiling: Tiling,
        views: Sequence[View] = (View(),),
        *,
        aligned: bool = False,
        cover: Region | None = None,
        area: Region | None = None,
    ) -> "TilePlan":
        """``aligned`` is for a density. Only windows on ``cover`` and ``area`` are wanted."""
        grids = []
        for scale in dict.fromkeys(view.scale for view in views):
            factors = (aligned_zoom if aligned else tuple)([each * scale for each in zoom])
            windows = tile_windows(size, tiling, factors, aligned)
            possible = cover.touches(windows) if cover else np.ones(len(windows), bool)
            # A density's cell is counted by one tile alone.
            parts = tile_cores(windows).clip(0, [*size, *size]) if aligned else windows
            wanted = possible & area.touches(parts) if area else possible
            own = [view for view in views if view.scale == scale]
            grids.append(Grid(factors, windows, own, possible, wanted))
        return cls(size, grids)

    def steps(self) -> Iterator[Step]:
        for number, grid in enumerate(self.grids):
            for window in np.flatnonzero(grid.wanted).tolist():
                yield from (Step(number, window, view) for view in range(len(grid.views)))

    def reaching(self, region: Region) -> "TilePlan | None":
        """With the windows on a region too, or None if it has them all."""
        more = [grid.wanted | (grid.possible & region.touches(grid.windows)) for grid in self.grids]
        if all(
            (wanted == grid.wanted).all() for wanted, grid in zip(more, self.grids, strict=True)
        ):
            return None
        pairs = zip(more, self.grids, strict=True)
        return replace(self, grids=[replace(grid, wanted=wanted) for wanted, grid in pairs])
