"""From a tile's detections to the scene's."""

from collections.abc import Callable, Sequence

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.scenes.plan import Step, TilePlan
from rs_plugins.scenes.seams import join_tiles
from rs_plugins.scenes.voting import fuse_views


def in_scene(
    objects: Objects, plan: TilePlan, step: Step, shape: Sequence[int], valid: np.ndarray | None
) -> Objects:
    """``shape`` and ``valid`` are the tile's, before the view turned it."""
    objects = objects[np.isfinite(objects.quads).all(axis=1) & np.isfinite(objects.scores)]
    grid, (height, width) = plan.grids[step.grid], shape[:2]
    objects = objects.at(grid.views[step.view].undone(objects.points, width, height))
    if valid is not None:
        columns, rows = objects.centres.clip(0, (width - 1, height - 1)).astype(int).T
        objects = objects[valid[rows, columns]]
    window = grid.windows[step.window]
    return objects.at(objects.points * (window[2:] - window[:2]) / (width, height) + window[:2])


def joined(plan: TilePlan, found: Callable[[Step], Objects]) -> Objects:
    """Join the tiles of each view, and fuse the views. Best first."""
    by_scale = []
    for number, grid in enumerate(plan.grids):
        wanted = np.flatnonzero(grid.wanted).tolist()
        by_scale.append(
            [
                join_tiles({each: found(Step(number, each, view)) for each in wanted}, grid.windows)
                for view in range(len(grid.views))
            ]
        )
    return fuse_views(by_scale).best_first()
