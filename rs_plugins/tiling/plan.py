"""Which windows of a scene go through a model, at what magnification and in which views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from rs_plugins.geometry.objects import Objects
from rs_plugins.tiling.preprocessing import Tiling
from rs_plugins.tiling.regions import Region
from rs_plugins.tiling.views import View


class Step(NamedTuple):
    """One run of the network, by its indices into a plan."""

    grid: int
    window: int
    view: int


@dataclass(frozen=True)
class Grid:
    """The tiles of one magnification."""

    zoom: Sequence[float]
    windows: np.ndarray
    views: Sequence[View]
    wanted: np.ndarray
    """Which windows are to be run."""

    @cached_property
    def cores(self) -> np.ndarray:
        return tile_cores(self.windows, clipped=True)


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
        """Only windows on ``cover`` and ``area`` are run. A density needs ``aligned`` tiles."""
        grids = []
        for scale in dict.fromkeys(view.scale for view in views):
            factors = (aligned_zoom if aligned else tuple)([each * scale for each in zoom])
            windows = tile_windows(size, tiling, factors, aligned, cover)
            # A density's cell is counted by one tile alone.
            parts = tile_cores(windows, clipped=True) if aligned else windows
            wanted = area.touches(parts) if area else np.ones(len(windows), bool)
            own = [view for view in views if view.scale == scale]
            grids.append(Grid(factors, windows, own, wanted))
        return cls(size, grids)

    def steps(self) -> Iterator[Step]:
        for number, grid in enumerate(self.grids):
            for window in np.flatnonzero(grid.wanted).tolist():
                yield from (Step(number, window, view) for view in range(len(grid.views)))

    @property
    def pixels(self) -> int:
        """Of all its windows, wanted or not."""
        return sum(
            np.prod(it.windows[:, 2:] - it.windows[:, :2], axis=1).sum() for it in self.grids
        )

    def in_scene(
        self, objects: Objects, step: Step, shape: Sequence[int], valid: np.ndarray | None
    ) -> Objects:
        """A step's detections in the scene's pixels, without those that lie on no-data.

        ``shape`` and ``valid`` are the tile's, before the view turned it.
        """
        objects = objects[np.isfinite(objects.quads).all(axis=1) & np.isfinite(objects.scores)]
        grid, (height, width) = self.grids[step.grid], shape[:2]
        objects = objects.at(grid.views[step.view].undone(objects.points, width, height))
        if valid is not None:
            columns, rows = objects.centres.clip(0, (width - 1, height - 1)).astype(int).T
            objects = objects[valid[rows, columns]]
        window = grid.windows[step.window]
        return objects.at(objects.points * (window[2:] - window[:2]) / (width, height) + window[:2])

    def reaching(self, region: Region) -> "TilePlan | None":
        """A plan that also runs the windows on a region, or None if this one already does."""
        more = [grid.wanted | region.touches(grid.windows) for grid in self.grids]
        if all(
            (wanted == grid.wanted).all() for wanted, grid in zip(more, self.grids, strict=True)
        ):
            return None
        pairs = zip(more, self.grids, strict=True)
        return replace(self, grids=[replace(grid, wanted=wanted) for wanted, grid in pairs])


# A density's tiles start on multiples of this, so strides fall as they would on the whole scene.
ALIGNMENT = 32


def _spans(length: int, size: int, overlap: int, unit: int) -> list[tuple[int, int]]:
    last = -(-max(length - size, 0) // unit) * unit
    return [(start, min(start + size, length)) for start in [*range(0, last, size - overlap), last]]


def aligned_zoom(zoom: Sequence[float]) -> tuple[float, ...]:
    """The nearest zoom at which ``ALIGNMENT`` network pixels are a whole number of the scene's."""
    return tuple(ALIGNMENT / max(1, round(ALIGNMENT / each)) for each in zoom)


def tile_windows(
    size: Sequence[int],
    tiling: Tiling,
    zoom: ArrayLike = 1.0,
    aligned: bool = False,
    cover: Region | None = None,
) -> np.ndarray:
    """``(N, 4)`` rows of left, top, right, bottom, which are tiles once magnified by ``zoom``.

    The last tiles slide back to the edge. With a ``cover``, only the windows on it are made, so a
    long corridor costs no more than its sheets.
    """
    zooms = np.broadcast_to(zoom, 2).tolist()
    if np.multiply(size, zooms).max() <= max(tiling.size, tiling.whole_size) + 1e-6:
        return np.array([[0, 0, *size]])
    spans = []
    for length, each in zip(size, zooms, strict=True):
        unit, side = 1, max(2, int(tiling.size / each))
        overlap = side * tiling.overlap // tiling.size
        if aligned:
            unit = round(ALIGNMENT / each)
            overlap = 2 * unit * -(-tiling.overlap // (2 * ALIGNMENT))
            side = max(unit * (tiling.size // ALIGNMENT), overlap + unit)
        spans.append(np.array(_spans(length, side, overlap, unit)))
    across, down = spans
    cells = []
    for left, top, right, bottom in shapely.bounds(cover.shapes) if cover else [(0, 0, *size)]:
        columns = np.flatnonzero((across[:, 1] > left) & (across[:, 0] < right))
        rows = np.flatnonzero((down[:, 1] > top) & (down[:, 0] < bottom))
        cells.append((rows[:, None] * len(across) + columns).ravel())
    rows, columns = np.divmod(np.unique(np.concatenate(cells)), len(across))
    windows = np.hstack([across[columns], down[rows]])[:, [0, 2, 1, 3]]
    return windows[cover.touches(windows)] if cover else windows


def tile_cores(windows: np.ndarray, clipped: bool = False) -> np.ndarray:
    """The part of the plane that each tile owns. The parts meet in the middle of the overlaps.

    Unless they are ``clipped`` to their windows, the outer ones have no end.
    """
    cores = np.empty(windows.shape)
    for axis in (0, 1):
        spans, place = np.unique(windows[:, axis::2], axis=0, return_inverse=True)
        edges = np.concatenate([[-np.inf], (spans[:-1, 1] + spans[1:, 0]) / 2, [np.inf]])
        cores[:, axis::2] = edges[place.reshape(-1, 1) + np.arange(2)]
    return cores.clip(windows[:, [0, 1, 0, 1]], windows[:, [2, 3, 2, 3]]) if clipped else cores
