"""Polygons on the map, and counts inside them."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.location import Location
from rs_plugins.formats.labels.label_file import LabelFile
from rs_plugins.formats.labels.layers import Layer, read_layers
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.georeference import Georeference
from rs_plugins.tiling.density import Piece
from rs_plugins.tiling.regions import Region


def _name_columns(layer: Layer, field: str | None) -> list[Sequence[Any]]:
    """Where a zone's name may be, the likeliest first."""
    if field:
        if (column := layer.field(field)) is None:
            raise InputError(
                f"{layer.path} has no field {field!r}. Its fields are "
                f"{', '.join(list(layer.fields)[:30]) or 'none'}."
            )
        return [column]

    def of_type(kind: type) -> list[Sequence[Any]]:
        columns = [
            each
            for each in layer.fields.values()
            if all(value is None or type(value) is kind for value in each)
        ]
        return sorted(columns, key=lambda each: -len(set(each)))

    usual = [layer.field(key) for key in ("name", "zone", "label")]
    distinct = [each for each in of_type(int) if len(set(each)) == len(each)]
    options = [*usual, *of_type(str)[:1], layer.field("id"), *distinct[:1]]
    return [each for each in options if each is not None]


class Zones:
    """The polygons of a GeoJSON, GeoPackage or shapefile, in any coordinate system."""

    def __init__(self, path: Path, field: str | None = None) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Name a GeoJSON, GeoPackage or shapefile.")
        self.layers = list(read_layers(LabelFile(path, Findings())))
        self.location = Location.of(path)
        self.names: list[str] = []
        for layer in self.layers:
            if len(odd := np.flatnonzero(shapely.get_dimensions(layer.geometries) != 2)):
                raise InputError(f"{path}, feature {odd[0] + 1}: it must be a polygon.")
            columns = _name_columns(layer, field)
            for row in range(len(layer.geometries)):
                given = (each[row] for each in columns if each[row] not in (None, ""))
                self.names.append(str(next(given, len(self.names) + 1)))
        if not self.names:
            raise InputError(f"{path} holds no polygons.")
        self._tree = functools.cache(self._tree_in)

    def in_crs(self, crs: str) -> np.ndarray:
        return np.concatenate([layer.in_crs(crs) for layer in self.layers])

    def _tree_in(self, crs: str) -> shapely.STRtree:
        shapes = self.in_crs(crs)
        # A zone that the scene's projection cannot hold is far from the scene.
        shapes[~np.isfinite(shapely.bounds(shapes)).all(axis=1)] = None
        return shapely.STRtree(shapes)

    def on(self, place: Georeference) -> tuple[np.ndarray, Region]:
        """The numbers of the zones that overlap a scene, and their shapes in its pixels."""
        tree = self._tree(place.crs)
        near = np.sort(tree.query(shapely.Polygon(place.outline)))
        shapes = shapely.transform(tree.geometries[near], place.to_pixels)
        invalid = ~shapely.is_valid(shapes)
        shapes[invalid] = shapely.make_valid(shapes[invalid])
        scene = shapely.box(1e-3, 1e-3, place.width - 1e-3, place.height - 1e-3)
        shapely.prepare(scene)
        touching = shapely.intersects(scene, shapes)
        return near[touching], Region(shapes[touching])


def objects_in(zones: Region, objects: Objects, class_count: int) -> np.ndarray:
    """``(zones, classes)``, by the objects' centres."""
    rows, owners = zones.pairs(objects.centres)
    counts = np.zeros((len(zones.shapes), class_count))
    np.add.at(counts, (owners, objects.labels[rows]), 1)
    return counts


def add_density(
    counts: np.ndarray, zones: Region, piece: Piece, cell: np.ndarray, size: Sequence[int]
) -> None:
    """To ``(zones, classes)``. A cell on a zone's edge counts by the share of it that is inside."""
    rows, columns = np.nonzero(piece.density.any(axis=0))
    if not len(rows):
        return
    low = np.column_stack([columns + piece.column, rows + piece.row]) * cell
    high = np.minimum(low + cell, size)
    near = zones.near(np.concatenate([low.min(axis=0), high.max(axis=0)]))
    cells, shapes = shapely.box(*low.T, *high.T), zones.shapes[near]
    shapely.prepare(shapes)
    owners, hits = shapely.STRtree(cells).query(shapes, "intersects")
    shares, cut = np.ones(len(hits)), ~shapely.covers(shapes[owners], cells[hits])
    edges = cells[hits[cut]]
    shares[cut] = shapely.area(shapes[owners[cut]] & edges) / shapely.area(edges)
    np.add.at(counts, near[owners], piece.density[:, rows[hits], columns[hits]].T * shares[:, None])
