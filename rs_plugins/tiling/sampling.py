"""Which tiles of which scenes make up an epoch, and their random shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects


class TrainingTile(NamedTuple):
    scene: int
    window: tuple[int, ...]
    zoom: tuple[float, ...]
    labels: np.ndarray
    """The labels of the objects whose centres it holds."""


def inside(points: np.ndarray, window: Sequence[float]) -> np.ndarray:
    within = (points >= window[:2]) & (points <= window[2:])
    return within[:, 0] & within[:, 1]


def tiles_of(
    scene: int, objects: Objects, windows: np.ndarray, zoom: tuple[float, ...]
) -> list[TrainingTile]:
    centres = objects.centres
    order = np.argsort(centres[:, 1])
    centres, labels = centres[order], objects.labels[order]
    tiles = []
    for window in windows.tolist():
        rows = slice(*np.searchsorted(centres[:, 1], [window[1], window[3] + 1e-9]))
        tiles.append(
            TrainingTile(scene, tuple(window), zoom, labels[rows][inside(centres[rows], window)])
        )
    return tiles


def repeats(
    tiles: Sequence[TrainingTile],
    max_repeats: int,
    balance: float,
    background: float | None,
    times: float = 1,
) -> np.ndarray:
    """How often each tile occurs in an epoch. See ``SceneDataset`` for the settings."""
    counts = np.array([len(tile.labels) for tile in tiles])
    weights = ((counts + 1) // 2).clip(1, max_repeats).astype(np.float64)
    busy = counts > 0
    if balance and busy.any():
        classes = [np.unique(tile.labels) for tile in tiles]
        shares = (
            np.bincount(np.concatenate(classes), np.repeat(weights, list(map(len, classes))))
            / weights[busy].sum()
        )
        weights *= [
            max(1, np.sqrt(balance / shares[each].min())) if len(each) else 1 for each in classes
        ]
    if background is not None and busy.any() and not busy.all():
        wanted = weights[busy].sum() * background / (1 - background)
        # A few empty tiles are not repeated without end to fill their share.
        weights[~busy] = min(wanted / (~busy).sum(), max_repeats)
    # Rounding the running total keeps the sum right for the busy and for the empty tiles.
    result = np.zeros(len(tiles), int)
    for kind in (busy, ~busy):
        result[kind] = np.diff(np.ceil(times * weights[kind].cumsum() - 1e-9), prepend=0)
    return result


def moved_window(window: Sequence[int], size: Sequence[int], objects: Objects) -> list[int]:
    """The window, moved at random by up to half its side, but not off one of its own objects."""
    low, sides = np.array(window[:2]), np.subtract(window[2:], window[:2])
    if (sides == size).all():
        return list(window)
    first, last = low - sides / 2, low + sides / 2
    if len(own := objects[inside(objects.centres, window)]):
        bounds = own.bounds[np.random.randint(len(own))]
        holding = np.sort([bounds[2:] - sides, bounds[:2]], axis=0)
        first, last = holding.clip(first, last)
    corner = np.rint(np.random.uniform(first, last)).clip(0, size - sides).astype(int)
    return [*corner.tolist(), *(corner + sides).tolist()]
