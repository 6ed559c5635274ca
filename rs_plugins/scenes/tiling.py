"""The one tiler."""

import numpy as np

from rs_plugins.errors import InputError


def tile_windows(width: int, height: int, size: int, overlap: int) -> np.ndarray:
    """``(N, 4)`` rows of left, top, right, bottom. The last tiles slide back to the edge."""
    if not 0 <= overlap < size:
        raise InputError(
            f"The tile overlap ({overlap}) must be from 0 to below the tile size ({size})."
        )

    def spans(length: int) -> list[tuple[int, int]]:
        starts = [*range(0, length - size, size - overlap), max(length - size, 0)]
        return [(start, min(start + size, length)) for start in starts]

    return np.array(
        [
            (left, top, right, bottom)
            for top, bottom in spans(height)
            for left, right in spans(width)
        ]
    )
