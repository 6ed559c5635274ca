"""The task whose result is a density map, and the calibration of such a map.

Faint background noise would sum to false counts over a wide scene. So a cell counts only where a
small window round it holds at least its class's *floor*, and a *gain* then corrects the total.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.inference.batches import Job, Tile
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.journal import Arrays
from rs_plugins.inference.scorers import CountScorer
from rs_plugins.inference.tasks.base import ReadEntry, RunOnTraining, Task
from rs_plugins.tiling.density import DensityMap, join_density, own_part, totals

# Cells across the window that holds an object.
_WINDOW = 7
FLOORS = np.array([0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
_MOST_GAIN = 2
# A gain is pulled towards 1 as if so many more objects had been counted exactly.
_PRIOR_OBJECTS = 5


def window_maxima(cells: np.ndarray) -> np.ndarray:
    """For each cell and class, the highest sum of any window that covers the cell."""
    import cv2

    window, options = (_WINDOW, _WINDOW), dict(normalize=False, borderType=cv2.BORDER_REFLECT)
    sums = (cv2.boxFilter(each, -1, window, **options) for each in cells)  # type: ignore[call-overload]
    return np.stack([cv2.dilate(each, np.ones(window, np.uint8)) for each in sums])


def cleaned(
    cells: np.ndarray, floors: Sequence[float] | None, gains: Sequence[float] | None
) -> np.ndarray:
    """Apply the floors and gains to a ``(classes, rows, columns)`` map."""
    if floors is None or gains is None:
        return cells
    floor, gain = (np.array(each, np.float32)[:, None, None] for each in (floors, gains))
    return np.where(window_maxima(cells) >= floor, cells * gain, 0)


def counts_by_floor(cells: np.ndarray) -> np.ndarray:
    """``(classes, floors)``: the count that each of ``FLOORS`` would leave."""
    near = window_maxima(cells)
    return np.stack([(cells * (near >= each)).sum(axis=(1, 2)) for each in FLOORS], axis=1)


def fit_floors_and_gains(
    counted: np.ndarray, labelled: np.ndarray
) -> tuple[list[float], list[float]]:
    """For each class, a floor with little error, and the gain that then makes its total right.

    ``counted`` is ``(images, classes, floors)``, and ``labelled`` is ``(images, classes)``.
    """
    wanted = labelled[..., None]
    gains = (wanted.sum(axis=0) + _PRIOR_OBJECTS) / (counted.sum(axis=0) + _PRIOR_OBJECTS)
    gains = gains.clip(1 / _MOST_GAIN, _MOST_GAIN)
    errors = np.abs(counted * gains - wanted).sum(axis=0)
    # Objects in new images are fainter than those in training, so take the lowest good floor.
    best = (errors <= 1.05 * errors.min(axis=1, keepdims=True)).argmax(axis=1)
    return FLOORS[best].tolist(), gains[np.arange(len(best)), best].round(4).tolist()


class DensityTask(Task):
    scorers, aligned_tiles = (CountScorer,), True

    def calibrated(self, run: RunOnTraining) -> ModelCard:
        count = len(self.card.classes)

        def by_floor(result: DensityMap) -> np.ndarray:
            parts = (counts_by_floor(piece.density) for piece in result.pieces)
            return sum(parts, np.zeros((count, len(FLOORS))))

        counted, truths = run(by_floor)
        labelled = np.array([each.counts(count) for each in truths])
        floors, gains = fit_floors_and_gains(np.array(counted), labelled)
        return replace(self.card, density_floors=floors, density_gains=gains)

    def from_graph(self, outputs: Sequence[np.ndarray], postprocessing: Postprocessing) -> Any:
        return outputs[0][0]

    def journal_entry(self, tile: Tile, result: np.ndarray | None) -> Arrays:
        if result is None:
            return dict(density=np.empty((0, 0, 0), np.float32))
        card = self.card
        # Each cell counts by the share of it that is not padding.
        down, across = (
            (side / card.stride - np.arange(cells, dtype=np.float32)).clip(0, 1)
            for side, cells in zip(tile.shape[:2], result.shape[1:], strict=True)
        )
        cells = cleaned(result * down[:, None] * across, card.density_floors, card.density_gains)
        plan = tile.job.plan
        return dict(density=own_part(cells, plan, tile.step, card.stride, tile.valid))

    def join(self, job: Job, read_entry: ReadEntry) -> DensityMap:
        stride, area = self.card.stride, job.source.area
        return join_density(job.plan, stride, lambda step: read_entry(step)["density"], area)

    def density(self, result: DensityMap, size: Sequence[int]) -> DensityMap:
        return result

    def for_scoring(self, result: DensityMap) -> np.ndarray:
        return totals(result, len(self.card.classes))
