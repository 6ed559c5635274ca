"""Detections for a GIS or a spreadsheet: GeoJSON, GeoPackage and CSV."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from rs_plugins.formats.geometry import signed_areas, untangled
from rs_plugins.formats.georeference import ELLIPSOID, Georeference
from rs_plugins.formats.objects import Objects

# About a millimetre.
_DEGREE_DIGITS = 8
_MEASURES = ("length_m", "width_m", "heading_deg")


def ground_measures(objects: Objects, place: Georeference) -> dict[str, np.ndarray]:
    """Length and width on the ellipsoid, and the long axis's bearing from true north, 0 to 180."""
    points = untangled(objects.points)
    middles = place.to_degrees((points + np.roll(points, -1, axis=1)) / 2)
    bearings, _, spans = map(
        np.array,
        zip(
            *(ELLIPSOID.inv(*middles[:, side].T, *middles[:, side + 2].T) for side in (0, 1)),
            strict=True,
        ),
    )
    heading = np.where(spans[0] >= spans[1], bearings[0], bearings[1]).round(2) % 180
    values = spans.max(axis=0), spans.min(axis=0), heading
    return {name: value.round(3) for name, value in zip(_MEASURES, values, strict=True)}


def _attributes(
    objects: Objects, classes: Sequence[str], place: Georeference
) -> dict[str, np.ndarray]:
    names = np.array(classes, object)[objects.labels]
    return {"class": names, "score": objects.scores, **ground_measures(objects, place)}


def _rings(corners: np.ndarray) -> np.ndarray:
    """Closed, and counter-clockwise where y points up."""
    clockwise = (signed_areas(corners) < 0)[:, None, None]
    return np.where(clockwise, corners[:, [0, 3, 2, 1, 0]], corners[:, [0, 1, 2, 3, 0]])


def write_geojson(
    path: Path, objects: Objects, classes: Sequence[str], place: Georeference
) -> None:
    """RFC 7946."""
    corners = place.to_degrees(untangled(objects.points))
    # Longitudes run on past 180 within an object, and the object starts west of it.
    longitudes = np.unwrap(corners[..., 0], period=360)
    west = longitudes.min(axis=1, keepdims=True, initial=np.inf)
    corners[..., 0] = longitudes - (west + 180) // 360 * 360
    attributes = _attributes(objects, classes, place)
    rows = zip(*(column.tolist() for column in attributes.values()), strict=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, (ring, row) in enumerate(
            zip(_rings(corners).round(_DEGREE_DIGITS), rows, strict=True)
        ):
            feature = dict(
                type="Feature",
                geometry=_geometry(ring),
                properties=dict(zip(attributes, row, strict=True)),
            )
            file.write(
                f"{',' * bool(index)}\n{json.dumps(feature, ensure_ascii=False, allow_nan=False)}"
            )
        file.write("\n]}\n")


def _geometry(ring: np.ndarray) -> dict[str, Any]:
    if ring[:, 0].max() <= 180:
        return dict(type="Polygon", coordinates=[ring.tolist()])
    whole = shapely.make_valid(shapely.Polygon(ring))
    west, east = (whole & shapely.box(left, -90, left + 360, 90) for left in (-180, 180))
    parts = shapely.get_parts([west, translate(east, -360)])
    polygons = [shapely.geometry.polygon.orient(part) for part in parts if part.area]
    return shapely.geometry.mapping(shapely.MultiPolygon(polygons))


def write_geopackage(
    path: Path, objects: Objects, classes: Sequence[str], place: Georeference
) -> None:
    """In the raster's own coordinate system."""
    import pyogrio  # It loads a GDAL of its own, which most runs do not need.

    attributes = _attributes(objects, classes, place)
    shapes = shapely.to_wkb(shapely.polygons(_rings(place.to_map(untangled(objects.points)))))
    # Through memory, since GDAL does not report a full disk, and reads `!` in a path as an archive.
    content = io.BytesIO()
    pyogrio.raw.write(
        content,
        shapes,
        list(attributes.values()),
        list(attributes),
        layer="detections",
        driver="GPKG",
        geometry_type="Polygon",
        crs=place.crs,
    )
    path.write_bytes(content.getbuffer())


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in "\t\r" else cell
    )


def write_csv(
    path: Path,
    by_image: Mapping[str, Objects],
    classes: Sequence[str],
    places: Mapping[str, Georeference | None],
) -> None:
    """Corners in pixels. Where an image has a place, also the centre and size on the ground."""
    header = ["image", "class", "score", *(f"{axis}{corner}" for corner in "1234" for axis in "xy")]
    if any(places.values()):
        header += ["longitude", "latitude", *_MEASURES]
    names = list(map(as_text, classes))
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        for image, objects in by_image.items():
            numbers = [objects.scores, objects.quads]
            if place := places.get(image):
                numbers.append(place.to_degrees(objects.centres).round(_DEGREE_DIGITS))
                numbers += ground_measures(objects, place).values()
            values = np.column_stack(numbers)
            blanks = [""] * (len(header) - 2 - values.shape[1])
            table.writerows(
                [as_text(image), names[label], *row.tolist(), *blanks]
                for label, row in zip(objects.labels.tolist(), values, strict=True)
            )
