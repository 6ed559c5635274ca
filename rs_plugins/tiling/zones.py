"""Polygons on the map, and counts inside them."""

import re
from collections.abc import Sequence
from functools import partial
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
from rs_plugins.imagery.georeference import Georeference, ground_areas, reprojected
from rs_plugins.tiling.density import Piece
from rs_plugins.tiling.regions import Region

_SIDE_SUFFIXES = ".dbf .prj .cpg .DBF .PRJ .CPG".split()
_NAME_FIELDS = re.compile(r"(^|[\W_])(name|nom|nombre|naam|nome|title)($|[\W_\d])|name$")
_OTHER_FIELDS = re.compile(r"file|path|user|layer|owner|editor|date|(global|gu|uu)_?id")


def _name_columns(layer: Layer, field: str | None) -> list[Sequence[Any]]:
    """The fields that may hold a zone's name. The first with a value gives it."""
    if field:
        if (column := layer.field(field)) is None:
            raise InputError(
                f"{layer.path} has no field {field!r}. Its fields are "
                f"{', '.join(list(layer.fields)[:30]) or 'none'}."
            )
        return [column]
    # A field plainly names the zones if it is text, and differs for each of them.
    texts = {
        key.lower(): values
        for key, values in layer.fields.items()
        if all(isinstance(each, str) and each for each in values)
        and len(set(values)) == len(values)
        and not _OTHER_FIELDS.search(key.lower())
    }
    usual = [layer.field(key) for key in ("name", "zone", "label")]
    named = [values for key, values in texts.items() if _NAME_FIELDS.search(key)]
    options = [*usual, *named[-1:], layer.field("id"), *list(texts.values())[:1]]
    return [each for each in options if each is not None]


class Zones:
    """The polygons of a GeoJSON, GeoPackage or shapefile, in any coordinate system."""

    def __init__(self, path: Path, field: str | None = None) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Name a GeoJSON, GeoPackage or shapefile.")
        self.layers = list(read_layers(LabelFile(path, Findings())))
        self.location = Location.of(path, [*map(path.with_suffix, _SIDE_SUFFIXES), f"{path}-wal"])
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

    def on(self, place: Georeference) -> tuple[np.ndarray, Region]:
        """The numbers of the zones that overlap a scene, and their shapes in its pixels."""
        numbers, shapes, start = [], [], 0
        for layer in self.layers:
            rows, own = layer.on(place, clipped=True)
            numbers.append(start + rows)
            shapes.append(own)
            start += len(layer.geometries)
        return np.concatenate(numbers), Region(np.concatenate(shapes))

    def areas(self, crs: str) -> np.ndarray:
        """In square metres. ``crs`` is for a layer that names none."""
        return np.concatenate([layer.areas(crs) for layer in self.layers])

    def as_layer(self, crs: str) -> tuple[np.ndarray, dict[str, list[Any]], str]:
        """The shapes, the user's fields, and their CRS, which is the first layer's."""
        crs, shapes = self.layers[0].crs or crs, []
        fields: dict[str, list[Any]] = {key: [] for each in self.layers for key in each.fields}
        for layer in self.layers:
            move = partial(reprojected, source=layer.crs or crs, target=crs)
            shapes.append(shapely.transform(layer.geometries, move))
            for key, values in fields.items():
                values += layer.fields.get(key, [None] * len(layer.geometries))
        return np.concatenate(shapes), fields, crs


def objects_in(
    zones: Region, objects: Objects, class_count: int, size: Sequence[int]
) -> np.ndarray:
    """``(zones, classes)``, by the objects' centres."""
    rows, owners = zones.pairs(objects.centres_within(size))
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


def parts_seen(zones: Region, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zones' pieces in the ``seen`` shapes, which do not overlap, and each piece's zone."""
    shapely.prepare(seen)
    parts, owners = shapely.STRtree(zones.shapes).query(seen, "intersects")
    pieces = zones.shapes[owners]
    is_cut = ~shapely.covers(seen[parts], pieces)
    pieces[is_cut] &= seen[parts[is_cut]]
    return pieces, owners


def areas_seen(zones: Region, seen: np.ndarray, place: Georeference) -> np.ndarray:
    """In square metres."""
    pieces, owners = parts_seen(zones, seen)
    return np.bincount(owners, ground_areas(pieces, place.to_degrees), len(zones.shapes))
