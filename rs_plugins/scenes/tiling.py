"""The one tiler."""

import itertools

import numpy as np

from rs_plugins.errors import InputError


def _spans(length: int, size: int, overlap: int) -> list[tuple[int, int]]:
    if not 0 <= overlap < size:
        raise InputError(
            f"The tile overlap ({overlap}) must be from 0 to below the tile size ({size})."
        )
    starts = [*range(0, length - size, size - overlap), max(length - size, 0)]
    return [(start, min(start + size, length)) for start in starts]


def _grid(across: list, down: list) -> np.ndarray:
    return np.array([(left, top, right, bottom) for top, bottom in down for left, right in across])


def tile_windows(width: int, height: int, size: int, overlap: int) -> np.ndarray:
    """``(N, 4)`` rows of left, top, right, bottom. The last tiles slide back to the edge."""
    return _grid(_spans(width, size, overlap), _spans(height, size, overlap))


def tile_cores(windows: np.ndarray) -> np.ndarray:
    """Each tile's own part of the plane. They meet in the middle of the overlaps."""

    def cores(axis: int) -> list[tuple[float, float]]:
        spans = np.unique(windows[:, [axis, axis + 2]], axis=0)
        return list(itertools.pairwise([-np.inf, *(spans[:-1, 1] + spans[1:, 0]) / 2, np.inf]))

    return _grid(cores(0), cores(1))


def source_windows(
    width: int, height: int, size: int, overlap: int, zoom: float, whole_size: int | None = None
) -> np.ndarray:
    """The windows of a scene that are tiles of ``size`` once they are magnified by ``zoom``."""
    if max(width, height) * zoom <= max(size, whole_size or 0):
        return np.array([[0, 0, width, height]])
    side = max(2, int(size / zoom))
    return tile_windows(width, height, side, side * overlap // size)
