"""Polygons in a scene's pixels: an area of interest, or the ground that a mosaic's sheets cover."""

import numpy as np
import shapely

# Points are moved by this much, so that one on the border of two polygons is in only one.
_NUDGE = (1.4142e-4, 1.7321e-4)


class Region:
    def __init__(self, shapes: np.ndarray) -> None:
        self.shapes, self._tree = shapes, shapely.STRtree(shapes)

    def touches(self, bounds: np.ndarray) -> np.ndarray:
        """Which of ``(N, 4)`` rectangles it overlaps."""
        found = np.zeros(len(bounds), bool)
        inner = bounds + np.array([1e-3, 1e-3, -1e-3, -1e-3])
        found[self._tree.query(shapely.box(*inner.T), "intersects")[0]] = True
        return found

    def pairs(self, points: np.ndarray) -> np.ndarray:
        """``(2, K)``: a point's row, and that of a shape that holds it."""
        points = points + _NUDGE
        rows, shapes = self._tree.query(shapely.points(points))
        shapely.prepare(self.shapes[np.unique(shapes)])
        inside = shapely.intersects_xy(self.shapes[shapes], *points[rows].T)
        return np.stack([rows[inside], shapes[inside]])

    def holds(self, points: np.ndarray) -> np.ndarray:
        found = np.zeros(len(points), bool)
        found[self.pairs(points)[0]] = True
        return found

    def near(self, bounds: np.ndarray) -> np.ndarray:
        """The rows of the shapes whose bounds meet a rectangle."""
        return self._tree.query(shapely.box(*bounds))
