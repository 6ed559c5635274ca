"""Labels drawn on a map, in any coordinate system: GeoJSON, GeoPackage and shapefiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from rs_plugins.errors import InputError
from rs_plugins.formats.geometry import quad_round, smallest_rectangle, upright_quads
from rs_plugins.formats.georeference import LONGITUDE_LATITUDE, Georeference, reprojected
from rs_plugins.formats.labels import Findings, LabelFile, class_name, is_flagged
from rs_plugins.formats.text import parse_json

CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "type", "name")
# GDAL chooses a driver by content, and some of its drivers follow links to other files and hosts.
SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}


@dataclass(frozen=True)
class Layer:
    path: Path
    name: str
    geometries: np.ndarray
    fields: dict[str, Sequence[Any]]
    """By lower-case name."""
    crs: str | None
    """None where the file names none and its numbers are not degrees."""

    def in_crs(self, crs: str) -> "Layer":
        source = self.crs or crs
        try:
            moved = shapely.transform(self.geometries, lambda xy: reprojected(xy, source, crs))
        except (InputError, ShapelyError) as error:
            raise InputError(f"{self.path}: {error}") from None
        return replace(self, geometries=moved, crs=crs)


def parse_geojson(text: str, path: Path) -> Layer:
    content, where = parse_json(text, path), "its header"
    geometries, properties = [], []
    try:
        crs = content["crs"]["properties"]["name"] if content.get("crs") else None
        for position, feature in enumerate(content["features"], start=1):
            where = f"feature {position}"
            geometry = shape(feature["geometry"]) if feature["geometry"] else shapely.Polygon()
            if not np.isfinite(shapely.get_coordinates(geometry)).all():
                raise ValueError("a coordinate is not finite")
            geometries.append(geometry)
            properties.append(
                {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
            )
    except KeyError as missing:
        raise InputError(f"{path}, {where}: {missing} is missing. Export it again.") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
        ShapelyError,
    ) as fault:
        raise InputError(f"{path}, {where}: {str(fault)[:200]}. Export it again.") from None
    shapes = np.array(geometries, object)
    if crs is None and np.abs(shapely.get_coordinates(shapes)).max(initial=0) <= 360:
        crs = LONGITUDE_LATITUDE
    keys = {key for each in properties for key in each} & {*CLASS_FIELDS, "difficult", "zone", "id"}
    fields: dict[str, Sequence[Any]] = {key: [each.get(key) for each in properties] for key in keys}
    return Layer(path, path.stem, shapes, fields, None if crs is None else str(crs))


def read_layers(path: Path) -> Iterator[Layer]:
    """Each layer of a GeoPackage, or a shapefile's one."""
    import pyogrio  # It loads a GDAL of its own, which most runs do not need.
    from pyogrio.errors import DataLayerError, DataSourceError

    with path.open("rb") as file:
        if not file.read(16).startswith(SIGNATURES[path.suffix.lower()]):
            raise InputError(f"{path} is not a {path.suffix} file inside. Export it again.")
    try:
        for name, kind in pyogrio.list_layers(path.absolute()):
            if kind is not None:
                about, _, shapes, columns = pyogrio.raw.read(path.absolute(), name, force_2d=True)
                fields = {
                    key.lower(): column.tolist()
                    for key, column in zip(about["fields"], columns, strict=True)
                }
                yield Layer(path, name, shapely.from_wkb(shapes), fields, about["crs"])
    except (DataSourceError, DataLayerError, ShapelyError) as error:
        raise InputError(f"{path} cannot be read ({error}). Export it again.") from None


def labels_on(
    layer: Layer, places: Mapping[str, Georeference], findings: Findings
) -> dict[str, LabelFile]:
    """Each scene's share of the layer, in its pixels. A feature goes to every scene it touches."""
    names = _class_names(layer, layer.name if layer.name not in places else "object", findings)
    flags = np.array([is_flagged(each) for each in layer.fields.get("difficult", [0] * len(names))])
    trees = {
        crs: shapely.STRtree(layer.in_crs(crs).geometries)
        for crs in {place.crs for place in places.values()}
    }
    labels, used = {}, np.zeros(len(names), bool)
    for scene, place in places.items():
        tree = trees[place.crs]
        footprint = place.to_map(upright_quads([0, 0, place.width, place.height]).reshape(4, 2))
        rows = np.sort(tree.query(shapely.Polygon(footprint), "intersects"))
        used[rows] = True
        quads = [_quad(geometry, place) for geometry in tree.geometries[rows]]
        labels[scene] = LabelFile.of(quads, [names[row] for row in rows], flags[rows])
    if len(used) and not used.any():
        raise InputError(
            f"{layer.path}: none of its features lies on {', '.join(list(places)[:3])}. Check "
            "its coordinate system; GeoJSON that names none is longitude, then latitude."
        )
    findings.note("Features that are empty or on no image, left out", layer.path, (~used).sum())
    return labels


def _quad(geometry: Any, place: Georeference) -> np.ndarray:
    points = place.to_pixels(shapely.get_coordinates(geometry))
    return (
        quad_round(points)
        if shapely.get_num_geometries(geometry) == 1
        else smallest_rectangle(points)
    )


def _class_names(layer: Layer, default: str, findings: Findings) -> list[str]:
    field = next(
        (
            key
            for key in CLASS_FIELDS
            if any(layer.fields.get(key, ())) or (key == "class" and key in layer.fields)
        ),
        None,
    )
    if field is None:
        findings.note(
            f"Features with no `class` field, read as {default!r}",
            layer.path,
            len(layer.geometries),
        )
    names = []
    for position, value in enumerate(
        layer.fields[field] if field else [default] * len(layer.geometries), start=1
    ):
        try:
            names.append(class_name(value))
        except ValueError as fault:
            raise InputError(f"{layer.path}, feature {position}: {fault} in `{field}`.") from None
    return names
