"""A scene's density map, a piece at a time, so that every pixel counts once."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rs_plugins.formats.objects import Objects
from rs_plugins.formats.raster import Pixels
from rs_plugins.scenes.preprocessing import Preprocessing

# Tiles start on multiples of this, so a network's strides fall as they would on the whole scene.
_ALIGNMENT = 32
_DETECTION_CELL, _DETECTION_PIECE = 8, 512


class Piece(NamedTuple):
    row: int
    column: int
    density: np.ndarray
    """``(classes, rows, columns)`` objects in each cell."""


class DensityMap(NamedTuple):
    cell: float
    """A cell's side in the scene's pixels. The last cells may reach past its edge."""
    shape: tuple[int, int]
    pieces: Iterable[Piece]
    """They do not overlap, and may be read only once. Where there is none, it is zero."""


def _grid(scene: Pixels, cell: float) -> tuple[int, int]:
    return math.ceil(scene.height / cell), math.ceil(scene.width / cell)


def predicted_density(
    scene: Pixels,
    predict: Callable[[np.ndarray], np.ndarray],
    stride: int,
    preprocessing: Preprocessing,
    resolution: float | None = None,
    advance: Callable[[float], object] = lambda share: None,
) -> DensityMap:
    """``predict`` maps an RGB tile to densities at ``stride``. Half the overlap is its context."""
    wanted = preprocessing.zoom_for(scene.width, scene.height, resolution)
    # The zoom moves a little, so that tiles start on whole pixels both before and after it.
    unit = max(1, round(_ALIGNMENT / wanted))
    zoom = _ALIGNMENT / unit
    cell = stride / zoom
    context = unit * math.ceil(preprocessing.tile_overlap / 2 / _ALIGNMENT)
    step = max(unit, unit * (preprocessing.tile_size // _ALIGNMENT) - 2 * context)

    def spans(length: int) -> list[tuple[int, int]]:
        side = length if length * zoom <= preprocessing.tile_size else step
        return [(start, min(start + side, length)) for start in range(0, length, side)]

    cores = [
        (left, top, right, bottom)
        for top, bottom in spans(scene.height)
        for left, right in spans(scene.width)
    ]

    def pieces() -> Iterator[Piece]:
        for core in map(np.array, cores):
            window = (core + context * np.array([-1, -1, 1, 1])).clip(
                0, [scene.width, scene.height] * 2
            )
            valid = scene.read_validity(window.tolist(), zoom) if scene.has_no_data else None
            if valid is None or valid.any():
                density = predict(scene.read(window.tolist(), zoom))
                if valid is not None:
                    density = density * _cell_means(valid, stride, density.shape[1:])
                left, top, right, bottom = np.ceil(
                    ((core - np.tile(window[:2], 2)) / cell).round(6)
                ).astype(int)
                yield Piece(
                    round(core[1] / cell), round(core[0] / cell), density[:, top:bottom, left:right]
                )
            advance(1 / len(cores))

    return DensityMap(cell, _grid(scene, cell), pieces())


def _cell_means(values: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    padding = [
        (0, max(0, cells * stride - side)) for cells, side in zip(shape, values.shape, strict=True)
    ]
    padded = np.pad(values, padding, "edge")[: shape[0] * stride, : shape[1] * stride]
    return padded.reshape(shape[0], stride, shape[1], stride).mean(axis=(1, 3), dtype=np.float32)


def density_of(objects: Objects, class_count: int, scene: Pixels) -> DensityMap:
    """Each object adds 1 to the cell of its centre."""
    shape = _grid(scene, _DETECTION_CELL)
    cells = (objects.centres[:, ::-1] // _DETECTION_CELL).clip(0, np.subtract(shape, 1)).astype(int)
    corners = cells // _DETECTION_PIECE * _DETECTION_PIECE

    def pieces() -> Iterator[Piece]:
        for corner in np.unique(corners, axis=0):
            rows = (corners == corner).all(axis=1)
            density = np.zeros(
                (class_count, *np.minimum(_DETECTION_PIECE, shape - corner)), np.float32
            )
            np.add.at(density, (objects.labels[rows], *(cells[rows] - corner).T), 1)
            yield Piece(int(corner[0]), int(corner[1]), density)

    return DensityMap(_DETECTION_CELL, shape, pieces())


def totals(density: DensityMap, class_count: int) -> np.ndarray:
    sums = (piece.density.sum(axis=(1, 2), dtype=np.float64) for piece in density.pieces)
    return sum(sums, np.zeros(class_count))
