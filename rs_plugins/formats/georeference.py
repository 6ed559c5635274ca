"""Where a scene's pixels lie on the ground."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from rs_plugins.errors import InputError
from rs_plugins.formats.raster import open_file

LONGITUDE_LATITUDE = "OGC:CRS84"
ELLIPSOID = Geod(ellps="WGS84")


@functools.lru_cache(64)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(CRS(source), CRS(target), always_xy=True)


def reprojected(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """``(..., 2)`` points, east before north. One that the target cannot hold becomes infinite."""
    try:
        return np.stack(
            _transformer(source, target).transform(*points.reshape(-1, 2).T), -1
        ).reshape(points.shape)
    except ProjError as error:
        raise InputError(f"The coordinates cannot be reprojected: {str(error)[:200]}.") from None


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
    def ground_resolution(self) -> float:
        """True metres a pixel at the centre, whatever the projection's units and distortion."""
        corners = np.array([(0, 0), (1, 0), (0, 1)]) + np.array([self.width, self.height]) / 2
        centre, *neighbours = self.to_degrees(corners).tolist()
        return math.sqrt(math.prod(ELLIPSOID.inv(*centre, *each)[2] for each in neighbours))


def read_georeference(path: Path) -> Georeference:
    """From the file, or from a world file and ``.aux.xml``. Raises if it has none, and says why."""
    with open_file(path, sidecars=True) as file:
        transform, crs, size = file.transform, file.crs, (file.width, file.height)
        unrectified = bool(file.gcps[0] or file.rpcs)
    if transform.is_identity or transform.is_degenerate:
        reason = (
            "it has only control points or a sensor model. Rectify it first, with gdalwarp"
            if unrectified
            else "it holds no transform from pixels to a map. Use a GeoTIFF"
        )
    elif not crs or not (crs.is_projected or crs.is_geographic):
        reason = "it names no coordinate system on the Earth. Set one with `gdal_edit -a_srs`"
    else:
        place = Georeference(np.reshape(transform[:6], (2, 3)), crs.to_wkt(), *size)
        if 0 < place.ground_resolution < math.inf:
            return place
        reason = "its transform lies outside its coordinate system. Correct one of them"
    raise InputError(f"{path} has no georeferencing: {reason}.")


def find_georeference(path: Path) -> Georeference | None:
    try:
        return read_georeference(path)
    except InputError:
        return None
