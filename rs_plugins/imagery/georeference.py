"""Where a scene's pixels lie on the ground."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.imagery.opening import open_file

LONGITUDE_LATITUDE = "OGC:CRS84"
# Pixels whose sides differ by less than this are taken as square.
_SQUARE = 1.03


@functools.cache
def ellipsoid() -> Any:
    from pyproj import Geod  # Slow to import, and many images are not georeferenced.

    return Geod(ellps="WGS84")


@functools.lru_cache(64)
def _transformer(source: str, target: str) -> Any:
    from pyproj import CRS, Transformer

    return Transformer.from_crs(CRS(source), CRS(target), always_xy=True)


def reprojected(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """``(..., 2)`` points, east before north. One that the target cannot hold becomes infinite."""
    from pyproj.exceptions import ProjError

    if source == target:
        return points
    try:
        return np.stack(
            _transformer(source, target).transform(*points.reshape(-1, 2).T), -1
        ).reshape(points.shape)
    except ProjError:
        raise InputError(f"The coordinate system {source[:60]!r} is unknown here.") from None


@dataclass(frozen=True)
class Georeference:
    matrix: np.ndarray
    """``(2, 3)``, from pixels to the map."""
    crs: str
    width: int
    height: int

    def to_map(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.matrix[:, 2]) @ np.linalg.inv(self.matrix[:, :2]).T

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
    with open_file(path, side_files=True) as file:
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
