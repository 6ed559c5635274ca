"""Counts inside polygons on the map."""

from pathlib import Path

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.formats import vectors
from rs_plugins.formats.georeference import Georeference
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.text import MAX_JSON_BYTES, read_text
from rs_plugins.scenes.density import Piece

_NAME_FIELDS = ("name", "zone", "label", "id")


class Zones:
    """The polygons of a GeoJSON, GeoPackage or shapefile, in any coordinate system."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in vectors.SIGNATURES and path.is_file():
            self._layers = list(vectors.read_layers(path))
        else:
            self._layers = [vectors.parse_geojson(read_text(path, MAX_JSON_BYTES), path)]
        self.names: list[str] = []
        for layer in self._layers:
            columns = [layer.fields[key] for key in _NAME_FIELDS if key in layer.fields]
            for row, geometry in enumerate(layer.geometries):
                if shapely.get_dimensions(geometry) != 2:
                    raise InputError(f"{path}, feature {row + 1}: a zone must be a polygon.")
                given = (each[row] for each in columns if each[row] not in (None, ""))
                self.names.append(str(next(given, len(self.names) + 1)))
        if not self.names:
            raise InputError(f"{path} holds no polygons.")

    def on(self, place: Georeference) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the zones that overlap a scene, and their shapes in its pixels."""
        shapes = np.concatenate([layer.in_crs(place.crs).geometries for layer in self._layers])
        # A zone that the scene's projection cannot hold is far from the scene.
        near = np.flatnonzero(np.isfinite(shapely.bounds(shapes)).all(axis=1))
        shapes = shapely.make_valid(shapely.transform(shapes[near], place.to_pixels))
        touching = shapely.area(shapes & shapely.box(0, 0, place.width, place.height)) > 0
        shapely.prepare(shapes)
        return near[touching], shapes[touching]


def objects_in(shapes: np.ndarray, objects: Objects, class_count: int) -> np.ndarray:
    """``(zones, classes)``, by the objects' centres."""
    zones, rows = shapely.STRtree(shapely.points(objects.centres)).query(shapes, "intersects")
    counts = np.zeros((len(shapes), class_count))
    np.add.at(counts, (zones, objects.labels[rows]), 1)
    return counts


def density_in(shapes: np.ndarray, piece: Piece, cell: float, size: tuple[int, int]) -> np.ndarray:
    """``(zones, classes)``. A cell on a zone's edge counts by the share of it that is inside."""
    rows, columns = np.nonzero(piece.density.any(axis=0))
    low = np.column_stack([columns + piece.column, rows + piece.row]) * cell
    cells = shapely.box(*low.T, *np.minimum(low + cell, size).T)
    zones, hits = shapely.STRtree(cells).query(shapes, "intersects")
    shares, cut = np.ones(len(hits)), ~shapely.covers(shapes[zones], cells[hits])
    shares[cut] = shapely.area(shapes[zones[cut]] & cells[hits[cut]]) / shapely.area(
        cells[hits[cut]]
    )
    counts = np.zeros((len(shapes), len(piece.density)))
    np.add.at(counts, zones, piece.density[:, rows[hits], columns[hits]].T * shares[:, None])
    return counts
