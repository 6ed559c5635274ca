"""Joining tiles' detections, so that an object on a border comes out once and whole.

Two detections from different tiles are views of one object if they agree inside the area that both
tiles see. The view is kept whose tile sees the whole object with the most context, which is nearest
to what the network would report on the uncut scene. If no tile sees it whole, the object is longer
than the overlap, and its views are stitched together.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import shapely

from rs_plugins.geometry.fusion import fuse_views
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import Divisor, best_matches, connected_groups, nms, overlaps
from rs_plugins.geometry.shapes import box_corners, smallest_rectangles, upright_quads
from rs_plugins.tiling.plan import Step, TilePlan, tile_cores

LEAST_AGREEMENT = 0.3
# A tile that holds this share of an object's bounds sees it whole.
WHOLE_SIGHT = 0.97
# A view with under this share of its object's best score is not stitched onto it.
FAINT = 0.4
# Tiles disagree a little about a centre. This much of the overlap belongs to both.
_SLACK = 0.05
# A view is clear of a border at this many pixels, and this share of its length.
_CLEARANCE, _CLEAR_SHARE = 4, 0.15


class _Groups:
    """Views that are linked into objects. Each attribute has a row for each view."""

    def __init__(self, views: Objects, links: np.ndarray, sights: np.ndarray) -> None:
        self.owner = connected_groups(len(views), *links)
        self.order = np.argsort(self.owner, kind="stable")
        self.starts = np.flatnonzero(np.diff(self.owner[self.order], prepend=-1))
        bounds = views.bounds
        low, high = self.over(np.minimum, bounds[:, :2]), self.over(np.maximum, bounds[:, 2:])
        self.extents = np.hstack([low, high])
        seen = _area(_shared(self.extents, sights)) / _area(self.extents).clip(min=1e-12)
        self.sight = np.minimum(seen, WHOLE_SIGHT)
        self.is_cut = self.over(np.maximum, self.sight) < WHOLE_SIGHT

    def over(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each view, the function's result over all the views of its object."""
        return function.reduceat(values[self.order], self.starts)[self.owner]


def join_tiles(parts: Mapping[int, Objects], windows: np.ndarray, nms_iou: float | None) -> Objects:
    """``parts`` are the detections of some of the windows, in order, in the scene's pixels."""
    views = Objects.joined(list(parts.values()))
    if len(windows) == 1 or not len(views):
        return views
    tiles = np.repeat(list(parts), [len(part) for part in parts.values()])
    scene = np.array([*windows[:, :2].min(axis=0), *windows[:, 2:].max(axis=0)])
    # Only borders inside the scene can hide anything.
    sights = np.where(windows == scene, [-np.inf, -np.inf, np.inf, np.inf], windows)[tiles]
    bounds = views.bounds
    links = np.hstack([np.empty((2, 0), int), *_links(views, bounds, tiles, windows)])

    # A chain of faint views would lengthen an object that it touches, so those links are cut.
    groups = _Groups(views, links, sights)
    is_faint = groups.is_cut & (views.scores < FAINT * groups.over(np.maximum, views.scores))
    is_mixed = is_faint[links[0]] != is_faint[links[1]]
    groups = _Groups(views, links[:, ~is_mixed], sights)
    is_unlinked = is_faint & np.isin(np.arange(len(views)), links[:, is_mixed])

    # The tile that owns an object's centre must report it. Another tile is believed only if the
    # object is too large for the owner to see whole, and its own view is clear of borders.
    cores = tile_cores(windows)
    margins = np.abs(np.where(np.isfinite(cores), cores - windows, 0))
    reach = (cores + 2 * _SLACK * margins * (-1, -1, 1, 1))[tiles]
    centres = (groups.extents[:, :2] + groups.extents[:, 2:]) / 2
    at_home = ((centres >= reach[:, :2]) & (centres <= reach[:, 2:])).all(axis=1)
    lengths = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    context = ((bounds - sights) * (1, 1, -1, -1)).min(axis=1)
    is_clear = context >= np.maximum(_CLEARANCE, _CLEAR_SHARE * lengths)
    is_large = lengths > np.where(margins > 0, margins, np.inf).min(axis=1)[tiles]
    confirmed = groups.over(np.logical_or, (at_home | (is_clear & is_large)) & ~is_unlinked)

    best = np.lexsort((-views.scores, -context, -groups.sight, groups.owner))[groups.starts]
    scores = np.where(groups.is_cut, groups.over(np.maximum, views.scores), views.scores)
    joined = replace(views, scores=scores)[best]
    ends = np.append(groups.starts[1:], len(views))
    for index in np.flatnonzero((confirmed & groups.is_cut)[best] & (ends - groups.starts > 1)):
        rows = groups.order[groups.starts[index] : ends[index]]
        joined.quads[index] = _stitched(views[rows], reach[rows])
    return _suppressed(joined[confirmed[best]], nms_iou)


def _suppressed(objects: Objects, nms_iou: float | None) -> Objects:
    """The model's own NMS, which could not compare boxes from different tiles or views."""
    if nms_iou is None:
        return objects
    return objects[np.sort(nms(objects.quads, objects.scores, nms_iou, objects.labels))]


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low, high = (
        np.maximum(first[..., :2], second[..., :2]),
        np.minimum(first[..., 2:], second[..., 2:]),
    )
    return np.concatenate([low, high], axis=-1)


def _area(bounds: np.ndarray) -> np.ndarray:
    return (bounds[..., 2:] - bounds[..., :2]).clip(min=0).prod(axis=-1)


def _links(
    views: Objects, bounds: np.ndarray, tiles: np.ndarray, windows: np.ndarray
) -> Iterator[np.ndarray]:
    """For each pair of overlapping tiles, the ``(2, K)`` rows that show the same objects."""
    starts = np.searchsorted(tiles, np.arange(len(windows) + 1))
    busy = np.flatnonzero(np.diff(starts))
    footprints = shapely.box(*windows[busy].T)
    for pair in busy[shapely.STRtree(footprints).query(footprints).T]:
        common = _shared(*windows[pair])
        if pair[0] < pair[1] and _area(common):
            rows = [np.arange(starts[tile], starts[tile + 1]) for tile in pair]
            first, second = (each[_area(_shared(bounds[each], common)) > 0] for each in rows)
            if len(first) and len(second):
                left, right = _agreeing(views[first], views[second], common)
                yield np.stack([first[left], second[right]])


def _agreeing(first: Objects, second: Objects, common: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that are each other's best partner, and overlap enough inside ``common``."""
    forward, iou = best_matches(first.quads, first.labels, second.quads, second.labels)
    backward, _ = best_matches(second.quads, second.labels, first.quads, first.labels)
    left = np.flatnonzero((forward >= 0) & (backward[forward] == np.arange(len(first))))
    pair, iou = (first[left], second[forward[left]]), iou[left]
    window = upright_quads(common).repeat(len(left), axis=0)
    inside = [overlaps(each.quads, window, Divisor.FIRST) * each.areas for each in pair]
    shared = np.minimum(iou / (1 + iou) * (pair[0].areas + pair[1].areas), np.minimum(*inside))
    left = left[shared > LEAST_AGREEMENT * (inside[0] + inside[1] - shared)]
    return left, forward[left]


def _stitched(views: Objects, cores: np.ndarray) -> np.ndarray:
    """The rectangle that best fits what each tile saw in its own core, where it is most exact.

    Horizontal views give a horizontal one.
    """
    hulls = shapely.convex_hull(shapely.multipoints(views.points))
    # Beyond the outermost cores no other view takes over, so those are left open.
    outermost = [*cores[:, :2].min(axis=0), *cores[:, 2:].max(axis=0)]
    cores = np.where(cores == outermost, [-np.inf, -np.inf, np.inf, np.inf], cores)
    seen = shapely.union_all(hulls & shapely.box(*cores.clip(-1e9, 1e9).T))
    seen = seen if seen.area else shapely.union_all(hulls)
    if np.allclose(views.areas, _area(views.bounds), rtol=1e-4):
        return upright_quads(seen.bounds)[0]
    # A sliver in a tile's corner gets a poor box, which widens the first but hardly moves the
    # second.
    outline = shapely.get_coordinates(seen).ravel().tolist()
    rectangles = smallest_rectangles([outline])[0], _rectangle_by_moments(seen)
    shapes = shapely.polygons(rectangles)
    return rectangles[np.argmax(shapely.area(shapes & seen) / shapely.area(shapes | seen))].ravel()


def _rectangle_by_moments(shape: shapely.Geometry) -> np.ndarray:
    """With the shape's centre, axes and spread."""
    import cv2  # Here, so that `merge` runs without it.

    origin = shapely.get_coordinates(shape.centroid)[0]
    outlines = [
        np.array(part.exterior.coords) - origin for part in shapely.get_parts(shape) if part.area
    ]
    moments = [cv2.moments(outline.astype(np.float32)) for outline in outlines]
    area, xx, xy, yy = (sum(each[key] for each in moments) for key in ("m00", "m20", "m11", "m02"))
    spreads, axes = np.linalg.eigh(np.array([[xx, xy], [xy, yy]]) / max(area, 1e-12))
    (width, length), (x, y) = np.sqrt(12 * spreads.clip(min=0)), origin
    return box_corners(x, y, length, width, np.arctan2(axes[1, 1], axes[0, 1]))


def join_plan(plan: TilePlan, found: Callable[[Step], Objects], nms_iou: float | None) -> Objects:
    """Join the tiles of each view, and fuse the views. Best first."""
    views, scales = [], []
    for number, grid in enumerate(plan.grids):
        wanted = np.flatnonzero(grid.wanted).tolist()
        for place, view in enumerate(grid.views):
            parts = {each: found(Step(number, each, place)) for each in wanted}
            views.append(join_tiles(parts, grid.windows, nms_iou))
            scales.append(view.scale)
    if len(views) == 1:
        return views[0].best_first()
    return _suppressed(fuse_views(views, scales, nms_iou), nms_iou).best_first()
