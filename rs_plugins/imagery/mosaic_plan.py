"""Which sheets make up a mosaic, on what grid, and in which order they win."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from rs_plugins.files.text import number
from rs_plugins.geometry.overlap import connected_groups
from rs_plugins.imagery import vrt
from rs_plugins.imagery.georeference import Georeference
from rs_plugins.imagery.opening import image_size

# Sheets this many pixels apart still touch.
_GAP = 1.5
# Sheets share a grid if it shows them within this factor of the size at which a model needs them.
_SAME_SCALE = 1.15
# A grid takes in this many pixels of a neighbour on another grid, for objects on their border.
_CONTEXT = 256
# Sheets of one survey overlap by less than this share, so more suggests two dates.
_MOSTLY = 0.6
# Stands in for the coordinate system of a VRT, whose sheets are placed in its pixels.
_PLANE = "EPSG:3857"


class Sheet(NamedTuple):
    path: Path
    place: Georeference
    no_data: float | None = None
    """A value that a VRT declares for it."""


def _footprints(places: Sequence[Georeference], grid: Georeference) -> np.ndarray:
    """In the pixels of ``grid``. One that its projection cannot hold is None."""
    shares, found = np.linspace(0, 1, 8, endpoint=False)[:, None], []
    for place in places:
        corners = place.outline
        if place.crs != grid.crs:
            # A straight edge is curved in another projection.
            sides = np.roll(corners, -1, axis=0) - corners
            corners = (corners[:, None] + shares * sides[:, None]).reshape(-1, 2)
        outline = grid.pixels_of(corners, place.crs)
        found.append(shapely.Polygon(outline) if np.isfinite(outline).all() else None)
    return np.array(found)


def touching_groups(places: Sequence[Georeference]) -> list[np.ndarray]:
    """The indices of each set of sheets that touch, directly or through others."""
    links, systems = [np.empty((2, 0), int)], np.array([each.crs for each in places], object)
    resolutions = np.array([each.ground_resolution for each in places])
    for grid in {each.crs: each for each in places}.values():
        shapes, own = _footprints(places, grid), np.flatnonzero(systems == grid.crs)
        gaps = _GAP * resolutions[own] / grid.ground_resolution
        rows, others = shapely.STRtree(shapes).query(shapes[own], "dwithin", gaps)
        links.append(np.stack([own[rows], others]))
    groups = connected_groups(len(places), *np.hstack(links))
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


@dataclass(frozen=True)
class MosaicPlan:
    """A grid, and the sheets on it in the order in which they win."""

    place: Georeference
    sheets: Sequence[Sheet]
    footprints: np.ndarray
    is_own: np.ndarray
    """Which sheets' objects it reports. The others are on another grid, and only give context."""

    @classmethod
    def of_vrt(cls, path: Path) -> "MosaicPlan | None":
        """None unless the VRT only lays whole sheets side by side."""
        if not (placements := vrt.placements(path)):
            return None
        grid, sheets = Georeference(np.eye(2, 3) * (1, -1, 1), _PLANE, *image_size(path)), []
        extent = shapely.box(0, 0, grid.width, grid.height)
        for sheet, (left, top, width, height), (x, y, across, down), no_data in placements:
            if not min(width, height, across, down) > 0:
                return None
            scale = across / width, down / height
            matrix = [[scale[0], 0, x - left * scale[0]], [0, -scale[1], top * scale[1] - y]]
            place = Georeference(np.array(matrix), _PLANE, *image_size(sheet))
            shown = _footprints([place], grid)[0] & extent
            if not shapely.box(x, y, x + across, y + down).buffer(1).covers(shown):
                return None
            sheets.append(Sheet(sheet, place, number(no_data)))
        sheets.sort(key=lambda each: round(math.log(each.place.matrix[0, 0]), 1))
        footprints = _footprints([each.place for each in sheets], grid)
        return cls(grid, sheets, footprints, np.ones(len(sheets), bool))

    def hidden_sheets(self) -> Iterator[tuple[Path, Path]]:
        """Each sheet that lies mostly under those that win over it, with the largest of them."""
        shapes, tree = self.footprints, shapely.STRtree(self.footprints)
        for row in np.flatnonzero(self.is_own).tolist():
            over = np.sort(near := tree.query(shapes[row]))[: (near < row).sum()]
            covers = shapes[over] & shapes[row]
            if shapely.union_all(covers).area > _MOSTLY * shapes[row].area:
                yield self.sheets[row].path, self.sheets[over[shapely.area(covers).argmax()]].path


def warn_of_hidden_sheets(plans: Sequence[MosaicPlan]) -> None:
    if hidden := [pair for plan in plans for pair in plan.hidden_sheets()]:
        under, over = hidden[0]
        more = f" So do {len(hidden) - 1} more pairs." * (len(hidden) > 1)
        logging.getLogger(__name__).warning(
            f"{over} and {under} mostly cover the same ground, and the first was used there.{more} "
            "If they are two dates, run each alone."
        )


def plan_mosaics(sheets: Sequence[Sheet], trained_on: Sequence[float] | None) -> list[MosaicPlan]:
    """Grids for sheets that touch, on which a model sees each at the scale that it would alone.

    ``trained_on`` is the model's range of resolutions. One grid usually does. More are needed where
    that range leaves the sheets at different scales, or one projection cannot hold them all.
    """
    sheets = sorted(
        sheets, key=lambda it: (round(math.log(it.place.ground_resolution), 1), it.path)
    )
    places, plans = [each.place for each in sheets], []
    resolutions = np.array([each.ground_resolution for each in places])
    wanted = resolutions.clip(min(trained_on), max(trained_on)) if trained_on else resolutions
    pixels = np.array([each.width * each.height for each in places])
    systems = np.unique([each.crs for each in places], return_inverse=True)[1]
    in_system = np.bincount(systems, pixels)[systems]
    is_left = np.ones(len(sheets), bool)
    while is_left.any():
        # The grid follows the sheet that needs the least resampling, so that its like are copied.
        misfit = np.abs(np.log(resolutions / wanted)).round(2)
        first = np.lexsort((-pixels, -in_system, misfit, ~is_left))[0]
        grid = _upright(places[first])
        shapes = _footprints(places, grid)
        areas = np.nan_to_num(shapely.area(shapes), nan=1e-12) / pixels
        distortion = np.sqrt(areas) * grid.ground_resolution / resolutions
        is_own = is_left & (np.abs(np.log(distortion)) < 0.03)
        is_own &= np.abs(np.log(wanted / wanted[first])) < math.log(_SAME_SCALE)
        is_own[first] = True
        if misfit[first] and np.ptp(np.log(resolutions[is_own])) > math.log(_SAME_SCALE):
            factor = wanted[first] / resolutions[first]
            grid = replace(grid, matrix=grid.matrix * (factor, factor, 1))
            shapes = _footprints(places, grid)
        plans.append(_cropped(grid, sheets, shapes, is_own))
        is_left &= ~is_own
    return plans


def _upright(place: Georeference) -> Georeference:
    """The same lattice with north up, if it runs along the map's axes."""
    steps = np.abs(place.matrix[:, :2])
    if steps.min(axis=1).max() > 1e-9 * steps.max():
        return place
    linear = np.diag(steps.max(axis=1) * (1, -1))
    return replace(place, matrix=np.column_stack([linear, place.matrix[:, 2]]))


def _cropped(
    grid: Georeference, sheets: Sequence[Sheet], shapes: np.ndarray, is_own: np.ndarray
) -> MosaicPlan:
    near = np.unique(shapely.STRtree(shapes).query(shapes[is_own], "dwithin", 2 * _GAP)[1])
    bounds = shapely.total_bounds(shapes[is_own]).round()
    if not is_own[near].all():
        around = shapely.total_bounds(shapes[near]).round()
        bounds = around.clip(np.tile(bounds[:2] - _CONTEXT, 2), np.tile(bounds[2:] + _CONTEXT, 2))
    matrix = np.column_stack([grid.matrix[:, :2], grid.to_map(bounds[:2])])
    width, height = (bounds[2:] - bounds[:2]).clip(min=1).astype(int).tolist()
    footprints = shapely.transform(shapes[near], lambda points: points - bounds[:2])
    place = Georeference(matrix, grid.crs, width, height)
    return MosaicPlan(place, [sheets[each] for each in near], footprints, is_own[near])
