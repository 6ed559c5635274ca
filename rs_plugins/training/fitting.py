"""What training takes from its data: bands, radiometry, scale, and the shapes of its objects."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rs_plugins.datasets.survey import in_threads
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_partners
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.imagery import radiometry
from rs_plugins.imagery.bands import Bands
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import open_raster
from rs_plugins.imagery.reading import inspected
from rs_plugins.inference.card import POINT_SIDE
from rs_plugins.inference.selection import SAME_OBJECT

# Pixels across. Thin objects are not shrunk below the first, and are enlarged towards the second.
SAFE_WIDTH, LEAST_WIDTH = 6, 5
MAX_VIEW = 384
_SAMPLED_SCENES = 300
_LEAST_NESTED = 3


def fit_radiometry(
    scenes: Sequence[LabelledImage], bands: Bands, earlier: Radiometry | None = None
) -> Radiometry | None:
    """None where most images are 8-bit. An ``earlier`` model's is kept if it suits them."""

    def spread_of(scene: LabelledImage) -> np.ndarray | None:
        with open_raster(scene.image_path) as raster:
            return inspected(raster, bands.chosen(raster.layout))[1] if raster.is_deep else None

    sampled = scenes[:: math.ceil(len(scenes) / _SAMPLED_SCENES)]
    spreads = [each for each in in_threads(spread_of, sampled) if each is not None and each.size]
    if 2 * len(spreads) <= len(sampled):
        return None
    if earlier and earlier.suits(np.hstack(spreads)) and len(earlier.black) == len(spreads[0]):
        return earlier
    return radiometry.fitted(spreads)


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
        zoom = _rounded(max(least, min(1, view / longest), 1 / 16))
    return zoom, max(view, min(MAX_VIEW, 32 * math.ceil(0.9 * longest * zoom / 32)))


def _rounded(zoom: float) -> float:
    # Resampling by a little blurs for no gain.
    return 1.0 if 0.85 < zoom < 1.25 else round(float(zoom), 2)


def zoom_for_points(images: Sequence[Objects]) -> float:
    """Points have no size, but close neighbours show how large their objects can be."""
    from scipy.spatial import KDTree

    gaps = [
        KDTree(each.centres).query(each.centres, [2])[0][:, 0] for each in images if len(each) > 1
    ]
    spacing = np.percentile(np.concatenate(gaps), 25) if gaps else POINT_SIDE
    return _rounded(np.clip(POINT_SIDE / max(spacing, 1), 0.5, 2))


def are_upright(objects: Objects) -> bool:
    """Whether all are horizontal boxes, as a tool that cannot turn them draws them."""
    sides = np.abs(objects.points - np.roll(objects.points, 1, axis=1))
    slanted = (sides.min(axis=2) > 0.01 * sides.max(axis=2) + 1e-6).any(axis=1)
    return bool(len(objects)) and not slanted.any() and not objects.are_points


def nested_classes(images: Sequence[Objects], classes: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs whose labels lie on one another too often for that to be a slip."""
    objects = Objects.joined(images)
    owners = np.repeat(np.arange(len(images)), [len(each) for each in images])
    counts = np.zeros((len(classes),) * 2, int)
    # Two different labels differ in some bit.
    for bit in range(max(1, len(classes) - 1).bit_length()):
        own = (objects.labels >> bit) % 2 == 1
        first, second = objects[own], objects[~own]
        partners, iou = best_partners(first.quads, owners[own], second.quads, owners[~own])
        found = np.zeros_like(counts)
        same = iou > SAME_OBJECT
        np.add.at(found, (first.labels[same], second.labels[partners[same]]), 1)
        counts = np.maximum(counts, found + found.T)
    totals = np.bincount(objects.labels, minlength=len(classes))
    return [
        (classes[a], classes[b])
        for a, b in combinations(range(len(classes)), 2)
        if counts[a, b] >= max(_LEAST_NESTED, 0.05 * min(totals[a], totals[b]))
    ]


def overlap_for(length: float) -> int:
    """Enough for some tile to see each object whole."""
    return int(np.clip(32 * math.ceil((1.1 * length + 16) / 32), 64, 512))
