"""A scene cut into plots, each small enough for a person to check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# In the network's pixels. A plot is about eight of the larger objects wide.
_OBJECTS_ACROSS, _MIN_SIDE, _MAX_SIDE = 8, 384, 640
# A centre on the edge between two plots is in the later one, even after a round trip by a map.
_NUDGE = 1e-3


def plot_side(object_length: float | None) -> float:
    return min(max(_OBJECTS_ACROSS * (object_length or 0), _MIN_SIDE), _MAX_SIDE)


def in_window(points: np.ndarray, window: Sequence[int]) -> np.ndarray:
    return ((points + _NUDGE >= window[:2]) & (points + _NUDGE < window[2:])).all(axis=1)


class PlotGrid(NamedTuple):
    """The edges of its columns and of its rows, in the scene's pixels."""

    across: np.ndarray
    down: np.ndarray

    @classmethod
    def of(cls, size: Sequence[int], sides: Sequence[float]) -> "PlotGrid":
        """Plots of nearly equal size, so that no sliver is left at the scene's edge."""
        counts = np.divide(size, sides).round().clip(1).astype(int)
        return cls(
            *(np.arange(n + 1) * length // n for n, length in zip(counts, size, strict=True))
        )

    @property
    def windows(self) -> np.ndarray:
        low = np.meshgrid(self.across[:-1], self.down[:-1])
        return np.stack([*low, *np.meshgrid(self.across[1:], self.down[1:])], axis=2).reshape(-1, 4)

    def rows_of(self, points: np.ndarray) -> np.ndarray:
        """The row in ``windows`` of the plot that holds each point, or else of the nearest."""
        column, row = (
            np.searchsorted(edges[1:-1], values + _NUDGE, "right")
            for edges, values in zip(self, points.T, strict=True)
        )
        return row * (len(self.across) - 1) + column
