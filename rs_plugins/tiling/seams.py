"""Joining tiles' detections, so that an object on a border comes out once and whole.

Two detections from different tiles are views of one object if they agree inside the area that both
tiles see. Of an object's views, the surest one whose tile holds all of them is kept. If none does,
the object is longer than the overlap, and its views are stitched together.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import shapely

from rs_plugins.geometry.fusion import fuse_views
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import Divisor, best_matches, connected_groups, overlaps
from rs_plugins.geometry.shapes import box_corners, smallest_rectangles, upright_quads
from rs_plugins.tiling.plan import Step, TilePlan, tile_cores

LEAST_AGREEMENT = 0.3
# A tile that holds this share of an object's bounds sees it whole.
WHOLE_SIGHT = 0.97
# Tiles disagree a little about a centre. This much of the overlap belongs to both.
_SLACK = 0.05
# A view is clear of a border at this many pixels, and this share of its length.
_CLEARANCE, _CLEAR_SHARE = 4, 0.15


def join_tiles(parts: Mapping[int, Objects], windows: np.ndarray) -> Objects:
    """``parts`` are the detections of some of the windows, in order, in the scene's pixels."""
    views = Objects.joined(list(parts.values()))
    if len(windows) == 1 or not len(views):
        return views
    tiles = np.repeat(list(parts), [len(part) for part in parts.values()])
    scene = np.array([0, 0, *windows[:, 2:].max(axis=0)])
    # Only borders inside the scene can hide anything.
    sights = np.where(windows == scene, [-np.inf, -np.inf, np.inf, np.inf], windows)
    bounds = views.bounds

    first, second = np.hstack([np.empty((2, 0), int), *_links(views, bounds, tiles, windows)])
    owner = connected_groups(len(views), first, second)
    order = np.argsort(owner, kind="stable")
    starts = np.flatnonzero(np.diff(owner[order], prepend=-1))
    extents = np.hstack(
        [
            np.minimum.reduceat(bounds[order, :2], starts),
            np.maximum.reduceat(bounds[order, 2:], starts),
        ]
    )[owner]

    # What the tile that owns its centre did not report is a fragment, unless clear of borders.
    cores = tile_cores(windows)
    slack = 2 * _SLACK * np.abs(np.where(np.isfinite(cores), cores - windows, 0))
    reach = (cores + slack * (-1, -1, 1, 1))[tiles]
    centres = (extents[:, :2] + extents[:, 2:]) / 2
    at_home = ((centres >= reach[:, :2]) & (centres <= reach[:, 2:])).all(axis=1)
    room = np.maximum(_CLEARANCE, _CLEAR_SHARE * (bounds[:, 2:] - bounds[:, :2]).max(axis=1))
    clear = ((bounds - sights[tiles]) * (1, 1, -1, -1)).min(axis=1) >= room
    confirmed = np.logical_or.reduceat((at_home | clear)[order], starts)

    sight = _area(_shared(extents, sights[tiles])) / _area(extents).clip(min=1e-12)
    best = np.lexsort((-views.scores, -sight.clip(max=WHOLE_SIGHT), owner))[starts]
    joined = replace(views[best], scores=np.maximum.reduceat(views.scores[order], starts))
    ends = np.append(starts[1:], len(views))
    for index in np.flatnonzero(confirmed & (sight[best] < WHOLE_SIGHT) & (ends - starts > 1)):
        rows = order[starts[index] : ends[index]]
        joined.quads[index] = _stitched(views[rows], reach[rows])
    return joined[confirmed]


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


def join_plan(plan: TilePlan, found: Callable[[Step], Objects]) -> Objects:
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
