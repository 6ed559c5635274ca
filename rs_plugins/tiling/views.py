"""Test-time augmentation: the turns, flips and scales at which a model sees a scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.imagery.georeference import Georeference

TTA_SCALES = (0.8, 1.0, 1.2)
MAX_SCALE = 8


class View(NamedTuple):
    scale: float = 1.0
    turns: int = 0
    """Quarter turns, anticlockwise on screen."""
    mirrored: bool = False

    def of(self, image: np.ndarray) -> np.ndarray:
        if not (self.turns or self.mirrored):
            return image
        return np.ascontiguousarray(
            np.rot90(image[:, ::-1] if self.mirrored else image, self.turns)
        )

    def after(self, first: "View") -> "View":
        """The one view that shows what this one does of ``first``'s result."""
        probe = np.arange(4).reshape(2, 2)
        wanted = self.of(first.of(probe))
        return next(it for it in _symmetries(self.scale) if np.array_equal(it.of(probe), wanted))

    def undone(self, points: np.ndarray, width: int, height: int) -> np.ndarray:
        """Map points from this view back to the original image, which has that size."""
        x, y = points[..., 0], points[..., 1]
        for turn in reversed(range(self.turns)):
            x, y = (height if turn % 2 else width) - y, x
        # A mirror also reverses the order of the corners.
        return np.stack([width - x, y], -1)[:, ::-1] if self.mirrored else np.stack([x, y], -1)


def _symmetries(scale: float) -> list[View]:
    return [View(scale, turns, mirrored) for mirrored in (False, True) for turns in range(4)]


def north_up(place: Georeference | None) -> View:
    """The view that puts north up, if a scene is stored upside down or on its side."""
    if place:
        corners = place.to_map(np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]]))
        for view in _symmetries(1):
            (origin, right), (below, _) = view.of(corners)
            (east, drift), (_, north) = right - origin, below - origin
            if east > 100 * abs(drift) and north < 0:
                return view
    return View()


def views_for(tta: bool = False, scales: Sequence[float] | None = None) -> list[View]:
    """With ``tta``: all eight turns and flips at the scale nearest 1, and a turn at each other."""
    scales = sorted(
        set(scales or (TTA_SCALES if tta else (1.0,))), key=lambda scale: abs(scale - 1)
    )
    if not all(1 / MAX_SCALE <= scale <= MAX_SCALE for scale in scales):
        raise InputError(f"Scales must be between {1 / MAX_SCALE} and {MAX_SCALE}, not {scales}.")
    if not tta:
        return [View(scale) for scale in scales]
    return _symmetries(scales[0]) + [View(scale, 1) for scale in scales[1:]]
