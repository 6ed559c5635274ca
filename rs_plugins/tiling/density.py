"""A scene's density map, a piece at a time, so that every pixel counts once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.tiling.plan import Step, TilePlan
from rs_plugins.tiling.regions import Region

_DETECTION_CELL, _DETECTION_PIECE = 8, 512


class Piece(NamedTuple):
    row: int
    column: int
    density: np.ndarray
    """``(classes, rows, columns)`` objects in each cell."""


class DensityMap(NamedTuple):
    cell: np.ndarray
    """A cell's width and height in the scene's pixels. The last cells may reach past its edge."""
    shape: tuple[int, int]
    pieces: Iterable[Piece]
    """They do not overlap, and can be iterated only once. The map is zero where there is none."""


def _shape(size: Sequence[int], cell: np.ndarray) -> tuple[int, int]:
    across, down = (math.ceil(round(each, 6)) for each in np.divide(size, cell))
    return down, across


def _core_cells(plan: TilePlan, step: Step, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and last cells of a tile's own part, and its window's first cell."""
    grid = plan.grids[step.grid]
    cell = np.tile(np.divide(stride, grid.zoom), 2)
    core = grid.cores[step.window]
    corner = np.rint(grid.windows[step.window, :2] / cell[:2]).astype(int)
    return np.ceil((core / cell).round(6)).astype(int), corner


def own_part(
    density: np.ndarray, plan: TilePlan, step: Step, stride: int, valid: np.ndarray | None
) -> np.ndarray:
    """The cells that a tile owns. The rest of it only gave the network context."""
    if valid is not None:
        rows, columns = density.shape[1:]
        padding = [
            (0, max(0, rows * stride - valid.shape[0])),
            (0, max(0, columns * stride - valid.shape[1])),
        ]
        padded = np.pad(valid, padding, "edge")[: rows * stride, : columns * stride]
        density = density * padded.reshape(rows, stride, columns, stride).mean((1, 3), np.float32)
    core, corner = _core_cells(plan, step, stride)
    left, top, right, bottom = core - np.tile(corner, 2)
    return density[:, top:bottom, left:right]


def join_density(
    plan: TilePlan, stride: int, part: Callable[[Step], np.ndarray], area: Region | None = None
) -> DensityMap:
    """Put the tiles' own parts together. A cell is in the ``area`` if its centre is."""
    cell = np.divide(stride, plan.grids[0].zoom)

    def pieces() -> Iterator[Piece]:
        for step in plan.steps():
            (left, top, _, _), _ = _core_cells(plan, step, stride)
            if (density := part(step)).size and area:
                rows, columns = np.nonzero(density.any(axis=0))
                outside = ~area.holds((np.column_stack([columns + left, rows + top]) + 0.5) * cell)
                density = density.copy()
                density[:, rows[outside], columns[outside]] = 0
            if density.size:
                yield Piece(int(top), int(left), density)

    return DensityMap(cell, _shape(plan.size, cell), pieces())


def density_of(objects: Objects, class_count: int, size: Sequence[int]) -> DensityMap:
    """Each object adds 1 to the cell of its centre."""
    cell = np.full(2, _DETECTION_CELL)
    shape = _shape(size, cell)
    cells = (objects.centres[:, ::-1] // _DETECTION_CELL).clip(0, np.subtract(shape, 1)).astype(int)
    corners, owners = np.unique(cells // _DETECTION_PIECE, axis=0, return_inverse=True)

    def pieces() -> Iterator[Piece]:
        placed = objects.at(np.tile(cells, 4)).grouped(owners.ravel(), len(corners))
        for corner, own in zip(corners * _DETECTION_PIECE, placed, strict=True):
            sides = np.minimum(_DETECTION_PIECE, shape - corner)
            density = np.zeros((class_count, *sides), np.float32)
            np.add.at(density, (own.labels, *(own.quads[:, :2] - corner).T), 1)
            yield Piece(int(corner[0]), int(corner[1]), density)

    return DensityMap(cell, shape, pieces())


def totals(density: DensityMap, class_count: int) -> np.ndarray:
    sums = (piece.density.sum(axis=(1, 2), dtype=np.float64) for piece in density.pieces)
    return sum(sums, np.zeros(class_count))
