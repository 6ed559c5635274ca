"""Choosing the zoom at which a model learns, from the sizes of its objects."""

import math

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths

# Pixels across. Thin objects are not shrunk below the first, and are enlarged towards the second.
SAFE_WIDTH, LEAST_WIDTH = 6, 5


MAX_VIEW = 384


def choose_scale(objects: Objects, view: int, zoom: float | None = None) -> tuple[float, int]:
    """A zoom and a view size at which each class's large objects fit and its small ones survive."""
    objects = objects[objects.areas > 0]
    lengths, widths = lengths_and_widths(objects.points)
    classes = [objects.labels == label for label in np.unique(objects.labels)]
    if not classes:
        return zoom or 1.0, view
    longest = max(np.percentile(lengths[rows], 90) for rows in classes)
    thinnest = min(np.percentile(widths[rows], 10) for rows in classes)
    if zoom is None:
        least = min(2, max(LEAST_WIDTH / thinnest, min(1, SAFE_WIDTH / thinnest)))
        zoom = rounded_zoom(max(least, min(1, view / longest), 1 / 16))
    return zoom, max(view, min(MAX_VIEW, 32 * math.ceil(0.9 * longest * zoom / 32)))


def rounded_zoom(zoom: float) -> float:
    # Resampling by a little blurs for no gain.
    return 1.0 if 0.85 < zoom < 1.25 else round(float(zoom), 2)
