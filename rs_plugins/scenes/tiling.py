"""The one tiler."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rs_plugins.scenes.preprocessing import Tiling

# A density's tiles start on multiples of this, so strides fall as they would on the whole scene.
ALIGNMENT = 32


def _spans(length: int, size: int, overlap: int, unit: int) -> list[tuple[int, int]]:
    last = -(-max(length - size, 0) // unit) * unit
    return [(start, min(start + size, length)) for start in [*range(0, last, size - overlap), last]]


def _grid(across: list, down: list) -> np.ndarray:
    return np.array([(left, top, right, bottom) for top, bottom in down for left, right in across])


def aligned_zoom(zoom: Sequence[float]) -> tuple[float, ...]:
    """The nearest at which a whole number of the scene's pixels make ``ALIGNMENT``."""
    return tuple(ALIGNMENT / max(1, round(ALIGNMENT / each)) for each in zoom)


def tile_windows(
    size: Sequence[int], tiling: Tiling, zoom: ArrayLike = 1.0, aligned: bool = False
) -> np.ndarray:
    """``(N, 4)`` rows of left, top, right, bottom, which are tiles once magnified by ``zoom``.

    The last tiles slide back to the edge.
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
        spans.append(_spans(length, side, overlap, unit))
    return _grid(*spans)


def tile_cores(windows: np.ndarray) -> np.ndarray:
    """Each tile's own part of the plane. They meet in the middle of the overlaps."""

    def cores(axis: int) -> list[tuple[float, float]]:
        spans = np.unique(windows[:, [axis, axis + 2]], axis=0)
        return list(itertools.pairwise([-np.inf, *(spans[:-1, 1] + spans[1:, 0]) / 2, np.inf]))

    return _grid(cores(0), cores(1))
