"""Keeping a density's doubt from adding up to objects."""

from collections.abc import Sequence

import numpy as np

# Cells across the window that holds an object.
_WINDOW = 7
FLOORS = np.array([0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])


def evidence(density: np.ndarray) -> np.ndarray:
    """For each cell, the most that any window over it holds of its class."""
    import cv2

    window, options = (_WINDOW, _WINDOW), dict(normalize=False, borderType=cv2.BORDER_REFLECT)
    sums = (cv2.boxFilter(each, -1, window, **options) for each in density)  # type: ignore[call-overload]
    return np.stack([cv2.dilate(each, np.ones(window, np.uint8)) for each in sums])


def cleaned(
    density: np.ndarray, floors: Sequence[float] | None, gains: Sequence[float] | None
) -> np.ndarray:
    """``(classes, rows, columns)``, and zero wherever nothing near is at all like an object."""
    if floors is None or gains is None:
        return density
    floor, gain = (np.array(each, np.float32)[:, None, None] for each in (floors, gains))
    return np.where(evidence(density) >= floor, density * gain, 0)
