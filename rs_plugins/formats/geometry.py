"""The little plane geometry that reading and writing shapes needs. Overlap is in ``ops``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

# A box's corners in its own frame, in units of its sides, clockwise on screen.
UNIT_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))


def upright_quads(bounds: ArrayLike) -> np.ndarray:
    """``(N, 8)`` from rows of left, top, right, bottom."""
    return np.asarray(bounds, np.float64).reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]]


def box_corners(x: float, y: float, width: float, height: float, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.multiply(UNIT_CORNERS, (width, height)) @ np.array([[cos, sin], [-sin, cos]]) + (x, y)


def quad_round(outline: np.ndarray) -> np.ndarray:
    """``(4, 2)``: an outline of four corners as it is, or else its smallest rectangle."""
    if len(outline) == 5 and (outline[0] == outline[4]).all():
        return outline[:4]
    return outline if len(outline) == 4 else smallest_rectangle(outline)


def smallest_rectangle(points: np.ndarray) -> np.ndarray:
    """``(4, 2)``, clockwise on screen. Points on one line give a rectangle with no width."""
    # A line is far quicker to build than many points, and has the same hull.
    line = shapely.linestrings(np.vstack([points, points[:1]]) - points[0])
    corners = shapely.get_coordinates(shapely.oriented_envelope(line))
    corners = corners[:4] if len(corners) > 2 else corners[[0, -1, -1, 0]]
    return (corners[::-1] if signed_areas(corners[None]) < 0 else corners) + points[0]


def _cross(first: Any, second: Any) -> Any:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


def signed_areas(points: Any) -> Any:
    """Of ``(N, 4, 2)`` outlines; positive if they run clockwise on screen."""
    return _cross(points[:, 2] - points[:, 0], points[:, 3] - points[:, 1]) / 2


def _edges_cross(points: Any, a: int, b: int, c: int, d: int) -> Any:
    def side(start: int, end: int, point: int) -> Any:
        return _cross(points[:, end] - points[:, start], points[:, point] - points[:, start])

    return (side(a, b, c) * side(a, b, d) < 0) & (side(c, d, a) * side(c, d, b) < 0)


def cross_themselves(points: np.ndarray) -> np.ndarray:
    return _edges_cross(points, 0, 1, 2, 3) | _edges_cross(points, 1, 2, 3, 0)


def untangled(points: Any, where: Callable[..., Any] = np.where) -> Any:
    """``(N, 4, 2)`` corners, clockwise on screen. An outline that crosses itself becomes its hull.

    With ``torch.where`` it takes tensors.
    """
    points = where(_edges_cross(points, 0, 1, 2, 3)[:, None, None], points[:, [0, 2, 1, 3]], points)
    points = where(_edges_cross(points, 1, 2, 3, 0)[:, None, None], points[:, [0, 1, 3, 2]], points)
    return where((signed_areas(points) < 0)[:, None, None], points[:, [0, 3, 2, 1]], points)


def lengths_and_widths(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of opposite sides, the longer first."""
    edges = np.linalg.norm(points - np.roll(points, 1, axis=1), axis=2)
    sides = (edges[:, :2] + edges[:, 2:]) / 2
    return sides.max(axis=1), sides.min(axis=1)
