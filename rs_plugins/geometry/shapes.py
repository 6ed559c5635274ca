"""Plane geometry of quadrilaterals and rotated boxes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

# A box's corners in its own frame, in units of its sides, clockwise on screen.
UNIT_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))


def upright_quads(bounds: ArrayLike) -> np.ndarray:
    """The ``(N, 8)`` corners of horizontal boxes, from rows of left, top, right, bottom."""
    return np.asarray(bounds, np.float64).reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]]


def box_corners(x: float, y: float, width: float, height: float, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.multiply(UNIT_CORNERS, (width, height)) @ np.array([[cos, sin], [-sin, cos]]) + (x, y)


def smallest_rectangles(outlines: Sequence[Sequence[float]]) -> np.ndarray:
    """The minimum-area rectangle of each flat x, y outline: ``(N, 4, 2)``, clockwise on screen.

    Collinear points give a rectangle with no width.
    """
    # A LineString is far quicker to build than a MultiPoint, and has the same convex hull.
    lines = [[*outline, *outline[:2]] for outline in outlines]
    points = np.array([value for line in lines for value in line], np.float64).reshape(-1, 2)
    owners = np.repeat(np.arange(len(lines)), [len(line) // 2 for line in lines])
    origins = np.array([line[:2] for line in lines], np.float64)
    shapes = shapely.oriented_envelope(
        shapely.linestrings(points - origins[owners], indices=owners)
    )
    counts = shapely.get_num_coordinates(shapes)[:, None]
    places = np.where(counts > 2, [0, 1, 2, 3], (counts - 1) * [0, 1, 1, 0])
    corners = shapely.get_coordinates(shapes)[counts.cumsum(axis=0) - counts + places]
    reverse = (signed_areas(corners) < 0)[:, None, None]
    return np.where(reverse, corners[:, ::-1], corners) + origins[:, None]


def _cross(first: Any, second: Any) -> Any:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


def signed_areas(points: Any) -> Any:
    """The areas of ``(N, 4, 2)`` outlines, positive for those that run clockwise on screen."""
    return _cross(points[:, 2] - points[:, 0], points[:, 3] - points[:, 1]) / 2


def _edges_cross(points: Any, a: int, b: int, c: int, d: int) -> Any:
    def side(start: int, end: int, point: int) -> Any:
        return _cross(points[:, end] - points[:, start], points[:, point] - points[:, start])

    return (side(a, b, c) * side(a, b, d) < 0) & (side(c, d, a) * side(c, d, b) < 0)


def self_intersects(points: np.ndarray) -> np.ndarray:
    return _edges_cross(points, 0, 1, 2, 3) | _edges_cross(points, 1, 2, 3, 0)


def clockwise_corners(points: Any, where: Callable[..., Any] = np.where) -> Any:
    """Order ``(N, 4, 2)`` corners clockwise on screen, untangling self-intersecting outlines.

    To use it on tensors, pass ``torch.where``.
    """
    points = where(_edges_cross(points, 0, 1, 2, 3)[:, None, None], points[:, [0, 2, 1, 3]], points)
    points = where(_edges_cross(points, 1, 2, 3, 0)[:, None, None], points[:, [0, 1, 3, 2]], points)
    return where((signed_areas(points) < 0)[:, None, None], points[:, [0, 3, 2, 1]], points)


def lengths_and_widths(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The long and the short side of each quadrilateral, as means of its opposite edges."""
    edges = np.linalg.norm(points - np.roll(points, 1, axis=1), axis=2)
    sides = (edges[:, :2] + edges[:, 2:]) / 2
    return sides.max(axis=1), sides.min(axis=1)
