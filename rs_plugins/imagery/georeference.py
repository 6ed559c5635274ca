"""Where a scene's pixels lie on the ground."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.imagery.opening import open_file

LONGITUDE_LATITUDE = "OGC:CRS84"
# Pixels whose sides differ by less than this are taken as square.
_SQUARE = 1.03


@functools.cache
def ellipsoid() -> Any:
    from pyproj import Geod  # Slow to import, and many images are not georeferenced.

    return Geod(ellps="WGS84")


@functools.lru_cache(256)
def _transformer(source: str, target: str) -> Any:
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(CRS(source), CRS(target), always_xy=True)
    except ProjError:
        raise InputError(f"The coordinate system {source[:60]!r} is unknown here.") from None


@functools.lru_cache(64)
def is_geographic(crs: str) -> bool:
    return bool(_transformer(crs, crs).source_crs.is_geographic)


@functools.lru_cache(64)
def world_width(crs: str) -> float:
    """How far x moves once round the Earth, as in degrees or Web Mercator. Otherwise it is 0."""
    if is_geographic(crs):
        return 360
    lattice = np.stack(np.meshgrid([10.0, 20.0, 30.0], [0.0, 40.0]), axis=-1)
    with np.errstate(invalid="ignore"):
        steps = np.diff(reprojected(lattice, LONGITUDE_LATITUDE, crs)[..., 0])
        return 36 * float(steps.mean()) if np.ptp(steps) < 1e-6 * steps.mean() else 0


def ground_areas(shapes: np.ndarray, to_degrees: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """In square metres on the ellipsoid, of shapes whose edges are short."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    rings, of_part = shapely.get_rings(parts, return_index=True)
    ends = shapely.get_num_coordinates(rings).cumsum()
    outlines = np.split(to_degrees(shapely.get_coordinates(rings)), ends)[:-1]
    areas = np.abs([ellipsoid().polygon_area_perimeter(*each.T)[0] for each in outlines])
    # A polygon's first ring is its outline, and the others are holes.
    signs = np.where(np.diff(of_part, prepend=-1) > 0, 1, -1)
    return np.bincount(owners[of_part], areas * signs, len(shapes))


def reprojected(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """``(..., 2)`` points, east before north. One that the target cannot hold becomes infinite."""
    if source == target:
        return points
    moved = _transformer(source, target).transform(*points.reshape(-1, 2).T)
    return np.stack(moved, -1).reshape(points.shape)


@dataclass(frozen=True)
class Georeference:
    matrix: np.ndarray
    """``(2, 3)``, from pixels to the map."""
    crs: str
    width: int
    height: int

    def as_data(self) -> dict[str, Any]:
        return dict(matrix=self.matrix.tolist(), crs=self.crs)

    def to_map(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.matrix[:, 2]) @ np.linalg.inv(self.matrix[:, :2]).T

    def pixels_of(self, points: np.ndarray, crs: str) -> np.ndarray:
        """Points of another coordinate system. Longitudes are taken on this scene's side of 180."""
        on_map = reprojected(points, crs, self.crs)
        if width := world_width(self.crs):
            middle = self.outline[:, 0].mean()
            turns = np.nan_to_num(np.rint((on_map[..., :1] - middle) / width), posinf=0, neginf=0)
            on_map = on_map - turns * (width, 0)
        with np.errstate(invalid="ignore"):
            return self.to_pixels(on_map)

    def bounds_in(self, crs: str) -> np.ndarray:
        """Of the scene. In degrees, east is past 180 if the scene crosses that line."""
        bounds = [*self.outline.min(axis=0), *self.outline.max(axis=0)]
        if crs != self.crs:
            bounds = list(_transformer(self.crs, crs).transform_bounds(*bounds))
        bounds[2] += world_width(crs) * (bounds[2] < bounds[0])
        return np.array(bounds)

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """Pixels as WGS 84 longitude and latitude."""
        return reprojected(self.to_map(points), self.crs, LONGITUDE_LATITUDE)

    @property
    def outline(self) -> np.ndarray:
        """The four corners in map coordinates."""
        return self.to_map(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (self.width, self.height))

    @functools.cached_property
    def pixel_sides(self) -> list[float]:
        """True metres across and down at the centre, whatever the projection's units."""
        corners = np.array([(0, 0), (1, 0), (0, 1)]) + np.array([self.width, self.height]) / 2
        centre, *neighbours = self.to_degrees(corners).tolist()
        return [ellipsoid().inv(*centre, *each)[2] for each in neighbours]

    @property
    def ground_resolution(self) -> float:
        return math.sqrt(math.prod(self.pixel_sides))

    @property
    def squaring(self) -> tuple[float, float]:
        """The magnifications across and down that make pixels square, and keep their area."""
        across, down = self.pixel_sides
        if max(across, down) < _SQUARE * min(across, down):
            return 1.0, 1.0
        return across / self.ground_resolution, down / self.ground_resolution


def read_georeference(path: Path) -> Georeference:
    """Read from the file or its side files. If there is none, the error says why."""
    with open_file(path, with_side_files=True) as file:
        return georeference_of(file, path)


def georeference_of(file: Any, name: object) -> Georeference:
    transform, crs, size = file.transform, file.crs, (file.width, file.height)
    if transform.is_identity or transform.is_degenerate:
        reason = (
            "it has only control points or a sensor model. Rectify it first, with gdalwarp"
            if file.gcps[0] or file.rpcs
            else "it holds no transform from pixels to a map. Use a GeoTIFF"
        )
    elif not crs or not (crs.is_projected or crs.is_geographic):
        reason = "it names no coordinate system on the Earth. Set one with `gdal_edit -a_srs`"
    else:
        place = Georeference(np.reshape(transform[:6], (2, 3)), crs.to_wkt(), *size)
        if 0 < place.ground_resolution < math.inf:
            return place
        reason = "its transform lies outside its coordinate system. Correct one of them"
    raise InputError(f"{name} has no georeferencing: {reason}.")


def find_georeference(path: Path) -> Georeference | None:
    try:
        return read_georeference(path)
    except InputError:
        return None
