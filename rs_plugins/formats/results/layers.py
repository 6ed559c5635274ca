"""Detections for a GIS or a spreadsheet: GeoJSON, GeoPackage and CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import shapely
from shapely.affinity import translate

from rs_plugins.formats.labels.label_file import GENERATOR
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import clockwise_corners, signed_areas
from rs_plugins.imagery.georeference import Georeference, ellipsoid, is_geographic, reprojected

# About a millimetre.
_DEGREE_DIGITS = 8
# In metres. A projection still serves for scenes this far from its own.
_NEAR = 1e6
_MEASURES = ("length_m", "width_m", "heading_deg")


class Part(NamedTuple):
    """One scene of a layer."""

    objects: Objects
    place: Georeference
    resolution: float | None = None
    """In metres a pixel. It is None if the shapes do not show the objects' lengths and widths."""


Parts = Sequence[Part]


def ground_measures(
    objects: Objects, place: Georeference | None, resolution: float | None
) -> np.ndarray:
    """``(3, N)``: length, width, and the long axis's bearing from true north, from 0 to 180.

    What cannot be known is not a number. ``place`` measures, or else ``resolution``.
    """
    measures = np.full((3, len(objects)), np.nan)
    points = clockwise_corners(objects.points)
    middles = (points + np.roll(points, -1, axis=1)) / 2
    if resolution and place:
        ends = place.to_degrees(middles)
        axes = [ellipsoid().inv(*ends[:, side].T, *ends[:, side + 2].T) for side in (0, 1)]
        bearings, _, spans = np.swapaxes(axes, 0, 1)
        measures[:2] = np.sort(spans, axis=0)[::-1]
        measures[2] = np.where(spans[0] >= spans[1], bearings[0], bearings[1]).round(2) % 180
    elif resolution:
        spans = np.linalg.norm(middles[:, :2] - middles[:, 2:], axis=2).T
        measures[:2] = np.sort(spans, axis=0)[::-1] * resolution
    return measures.round(3)


def _attributes(parts: Parts, classes: Sequence[str]) -> dict[str, np.ndarray]:
    objects = Objects.joined([each.objects for each in parts])
    measures = np.hstack([ground_measures(*part) for part in parts])
    names = np.array(classes, object)[objects.labels]
    return {"class": names, "score": objects.scores, **dict(zip(_MEASURES, measures, strict=True))}


def _are_points(parts: Parts) -> bool:
    return Objects.joined([each.objects for each in parts]).are_points


def common_crs(places: Sequence[Georeference]) -> str:
    """The first scene's coordinate system, or degrees if other scenes lie too far out of it."""
    first, middle = places[0], places[0].to_degrees(np.zeros(2))
    for place in places:
        if (
            place.crs != first.crs
            and ellipsoid().inv(*middle, *place.to_degrees(np.zeros(2)))[2] > _NEAR
        ):
            return "EPSG:4326"
    return first.crs


def on_map(parts: Parts, classes: Sequence[str]) -> tuple[np.ndarray, dict[str, np.ndarray], str]:
    """shapely's shapes, their fields, and their coordinate system."""
    crs = common_crs([each.place for each in parts])
    corners = np.concatenate(
        [
            reprojected(place.to_map(clockwise_corners(it.points)), place.crs, crs)
            for it, place, _ in parts
        ]
    )
    if is_geographic(crs):
        corners[..., 0] = np.unwrap(corners[..., 0], period=360)
    shapes = (
        shapely.points(corners[:, 0]) if _are_points(parts) else shapely.polygons(_rings(corners))
    )
    return shapes, _attributes(parts, classes), crs


def _rings(corners: np.ndarray) -> np.ndarray:
    """Closed rings, counter-clockwise in map coordinates."""
    clockwise = (signed_areas(corners) < 0)[:, None, None]
    return np.where(clockwise, corners[:, [0, 3, 2, 1, 0]], corners[:, [0, 1, 2, 3, 0]])


def write_geojson(path: Path, parts: Parts, classes: Sequence[str]) -> None:
    """Write RFC 7946 GeoJSON."""
    corners = np.concatenate(
        [place.to_degrees(clockwise_corners(each.points)) for each, place, _ in parts]
    )
    # An object on the antimeridian gets longitudes that continue past 180, and is cut below.
    longitudes = np.unwrap(corners[..., 0], period=360)
    west = longitudes.min(axis=1, keepdims=True, initial=np.inf)
    corners[..., 0] = longitudes - (west + 180) // 360 * 360
    attributes = _attributes(parts, classes)
    rings = np.ascontiguousarray(_rings(corners).round(_DEGREE_DIGITS))
    rows = zip(*(column.tolist() for column in attributes.values()), strict=True)
    kind, across = "Point" if _are_points(parts) else "Polygon", rings[..., 0].max(axis=1) > 180
    with path.open("wb") as file:
        file.write(
            b'{"type": "FeatureCollection", "generator": "%s", "features": [' % GENERATOR.encode()
        )
        for index, (ring, row) in enumerate(zip(rings, rows, strict=True)):
            plain = dict(type=kind, coordinates=ring[0] if kind == "Point" else [ring])
            feature = dict(
                type="Feature",
                geometry=_cut_at_antimeridian(ring) if across[index] else plain,
                properties=dict(zip(attributes, row, strict=True)),
            )
            file.write(
                b",\n"[not index :] + orjson.dumps(feature, option=orjson.OPT_SERIALIZE_NUMPY)
            )
        file.write(b"\n]}\n")


def _cut_at_antimeridian(ring: np.ndarray) -> dict[str, Any]:
    whole = shapely.make_valid(shapely.Polygon(ring))
    west, east = (whole & shapely.box(left, -90, left + 360, 90) for left in (-180, 180))
    parts = shapely.get_parts([west, translate(east, -360)])
    polygons = [shapely.geometry.polygon.orient(part) for part in parts if part.area]
    return shapely.geometry.mapping(shapely.MultiPolygon(polygons))


def write_geopackage(path: Path, parts: Parts, classes: Sequence[str]) -> None:
    write_layer(path, "detections", *on_map(parts, classes))


def _column(values: Sequence[Any] | np.ndarray) -> np.ma.MaskedArray:
    """A field's values in the one type that holds them all, with the missing ones masked."""
    if isinstance(values, np.ndarray):
        return np.ma.asarray(values)
    present, is_missing = [it for it in values if it is not None], [it is None for it in values]
    kinds = set(map(type, present))
    # numpy has no time zones, so such times are kept as text.
    is_zoned = any(getattr(each, "tzinfo", None) for each in present)
    if kinds and not is_zoned and (kinds <= {int, float} or kinds in ({bool}, {date}, {datetime})):
        dtype = (
            "datetime64[D]" if date in kinds else "datetime64[ms]" if datetime in kinds else None
        )
        filled = np.array([present[0] if it is None else it for it in values], dtype)
        if filled.dtype.kind in "bifM":
            return np.ma.array(filled, mask=is_missing)
    texts = [orjson.dumps(it).decode() if isinstance(it, dict | list) else str(it) for it in values]
    return np.ma.array(np.array(texts, object), mask=is_missing)


def write_layer(
    path: Path,
    name: str,
    shapes: np.ndarray,
    fields: Mapping[str, Any],
    crs: str | None,
    kind: str | None = None,
) -> None:
    """Write a GeoPackage, marked as our output so that it is not taken for labels."""
    import pyogrio  # It loads a GDAL of its own, which most runs do not need.

    kinds = set(shapely.get_type_id(shapes).tolist())
    kind = kind or ("Point" if kinds == {0} else "Polygon" if kinds <= {3} else "Unknown")
    # Through memory, since GDAL does not report a full disk, and reads `!` in a path as an archive.
    content, columns = io.BytesIO(), list(map(_column, fields.values()))
    pyogrio.raw.write(
        content,
        shapely.to_wkb(shapes),
        [each.data for each in columns],
        list(fields),
        field_mask=[np.ma.getmaskarray(each) for each in columns],
        layer=name,
        driver="GPKG",
        geometry_type=kind,
        crs=crs,
        layer_metadata=dict(generator=GENERATOR),
    )
    path.write_bytes(content.getbuffer())


def as_text(cell: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula."""
    return (
        f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in "\t\r" else cell
    )


def write_csv(
    path: Path,
    by_image: Mapping[str, tuple[Objects, Georeference | None, float | None]],
    classes: Sequence[str],
) -> None:
    """Corners in pixels, and what is known of each object's place and size on the ground."""
    header = ["image", "class", "score", *(f"{axis}{corner}" for corner in "1234" for axis in "xy")]
    if any(place or resolution for _, place, resolution in by_image.values()):
        header += ["longitude", "latitude", *_MEASURES]
    names = list(map(as_text, classes))
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        for image, (objects, place, resolution) in by_image.items():
            centres = place.to_degrees(objects.centres) if place else objects.centres * np.nan
            measures = ground_measures(objects, place, resolution)
            columns = objects.scores, objects.quads, centres.round(_DEGREE_DIGITS), *measures
            values = np.column_stack(columns)[:, : len(header) - 2]
            cells = np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
            table.writerows(
                [as_text(image), names[label], *row]
                for label, row in zip(objects.labels.tolist(), cells, strict=True)
            )
