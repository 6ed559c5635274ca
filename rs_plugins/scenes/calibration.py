"""Keeping a density's doubt from adding up to objects."""

from collections.abc import Sequence

import numpy as np

# Cells across the window that holds an object.
_WINDOW = 7
FLOORS = np.array([0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
_MOST_GAIN = 2
# A gain is pulled towards 1 as if so many more objects had been counted exactly.
_PRIOR_OBJECTS = 5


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


def counts_by_floor(density: np.ndarray) -> np.ndarray:
    """``(classes, floors)``: what each of ``FLOORS`` would leave."""
    near = evidence(density)
    return np.stack([(density * (near >= each)).sum(axis=(1, 2)) for each in FLOORS], axis=1)


def fitted(counted: np.ndarray, labelled: np.ndarray) -> tuple[list[float], list[float]]:
    """For each class, a floor with little error, and the gain that then makes its total right.

    ``counted`` is ``(images, classes, floors)``, and ``labelled`` is ``(images, classes)``.
    """
    wanted = labelled[..., None]
    gains = (wanted.sum(axis=0) + _PRIOR_OBJECTS) / (counted.sum(axis=0) + _PRIOR_OBJECTS)
    gains = gains.clip(1 / _MOST_GAIN, _MOST_GAIN)
    errors = np.abs(counted * gains - wanted).sum(axis=0)
    # Objects in new images are fainter than those that were learnt, so the lowest good floor wins.
    best = (errors <= 1.05 * errors.min(axis=1, keepdims=True)).argmax(axis=1)
    return FLOORS[best].tolist(), gains[np.arange(len(best)), best].round(4).tolist()
