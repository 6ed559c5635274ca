"""Shapes drawn on a map, in any coordinate system: GeoJSON, GeoPackage and shapefiles."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import shapely
from shapely.errors import ShapelyError

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.text import FormatError
from rs_plugins.formats.labels.label_file import GENERATOR, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import (
    AREA_CLASSES,
    DEFAULT_CLASS,
    LabelBuilder,
    Labels,
    class_key,
    class_name,
    is_flagged,
)
from rs_plugins.geometry.shapes import smallest_rectangles
from rs_plugins.imagery.georeference import (
    LONGITUDE_LATITUDE,
    Georeference,
    ground_areas,
    is_geographic,
    reprojected,
    world_width,
)

CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "type", "name")
MAX_FIELDS = 2000
# One object is in at most so many pieces, with gaps of this share of a piece's mean side.
_MAX_PIECES, _MAX_GAP = 3, 0.5
# GDAL chooses a driver by content, and some of its drivers follow links to other files and hosts.
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}


@dataclass(frozen=True)
class Layer:
    path: Path
    name: str
    geometries: np.ndarray
    fields: dict[str, Sequence[Any]]
    crs: str | None
    """None where the file names none and its numbers are not degrees."""
    is_marked: bool = False

    def field(self, name: str) -> Sequence[Any] | None:
        """The values of a field, whose name may be in any letter case."""
        return next(
            (each for key, each in self.fields.items() if key.lower() == name.lower()), None
        )

    @property
    def is_predicted(self) -> bool:
        """Whether it has our mark, or our fields, which survive an export from a GIS."""
        return self.is_marked or None not in (self.field("score"), self.field("length_m"))

    @property
    def is_area(self) -> bool:
        return class_key(self.name).endswith(AREA_CLASSES)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        shapes = self.geometries
        if self.crs and is_geographic(self.crs):
            # A shape drawn across 180 degrees has corners near both ends of the range.
            west, south, east, north = shapely.bounds(shapes).T
            shapes = shapes.copy()
            for row in np.flatnonzero((east - west > 300) & (north - south < 60)):
                moved = shapely.transform(shapes[row], lambda xy: xy + 360 * (xy < (0, -np.inf)))
                if np.ptp(moved.bounds[::2]) < 60 and moved.area > 0:
                    shapes[row] = moved
        return shapely.STRtree(shapes)

    def _in_units(self, metres: float, crs: str) -> float:
        """About that length in the layer's units."""
        return metres / 111_000 if is_geographic(self.crs or crs) else metres

    def on(self, place: Georeference, clipped: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The rows that touch a scene, and their shapes in its pixels.

        A ``clipped`` shape is cut to the scene's surroundings, and keeps its true edges, which
        are straight in the layer's coordinates and curved in the scene's.
        """
        crs, found = self.crs or place.crs, []
        try:
            bounds, tree = place.bounds_in(crs), self._tree
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        bounds += np.outer([-0.01, 0.01], bounds[2:] - bounds[:2]).ravel()
        for turn in {0, -world_width(crs), world_width(crs)}:
            near = (
                shapely.box(*np.add(bounds, (turn, 0) * 2)) if np.isfinite(bounds).all() else None
            )
            shapes = tree.geometries[rows := tree.query(near)]
            if clipped:
                shapes = _polygons(shapes) & near
            if clipped and crs != place.crs:
                shapes = shapely.segmentize(shapes, self._in_units(200, crs))
            found.append((rows, shapes))
        rows, shapes = map(np.concatenate, zip(*found, strict=True))
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        points = place.pixels_of(points, crs)
        # A shape that the scene's projection cannot hold is far from the scene.
        is_far = np.isin(np.arange(len(rows)), owners[~np.isfinite(points).all(axis=1)])
        shapes = shapely.set_coordinates(shapes, np.nan_to_num(points, posinf=0, neginf=0))
        shapes = _polygons(shapes) if clipped else shapes
        # A zone that only shares an edge with the scene is not on it.
        inset = 1e-3 if clipped else 0
        scene = shapely.box(inset, inset, place.width - inset, place.height - inset)
        wanted = np.flatnonzero(~is_far & shapely.intersects(scene, shapes))
        wanted = wanted[np.argsort(rows[wanted], kind="stable")]
        rows, starts = np.unique(rows[wanted], return_index=True)
        # A shape that is cut at 180 degrees has been found on both sides.
        shapes, ends = shapes[wanted], np.append(starts[1:], len(wanted))
        for at in np.flatnonzero(ends - starts > 1) if clipped else ():
            shapes[starts[at]] = shapely.union_all(shapes[starts[at] : ends[at]])
        return rows, shapes[starts]

    def areas(self, crs: str) -> np.ndarray:
        """Each shape's, in square metres. ``crs`` is for a layer that names none."""
        crs, parts = self.crs or crs, [_polygons(self._tree.geometries)]
        if is_geographic(crs) and np.ptp(shapely.total_bounds(parts[0])[::2]) > 90:
            # An outline round over half of the Earth would be measured on its other side.
            parts = [parts[0] & shapely.box(x, -90, x + 90, 90) for x in range(-180, 360, 90)]
        to_degrees = partial(reprojected, source=crs, target=LONGITUDE_LATITUDE)
        shapes = shapely.segmentize(parts, self._in_units(5000, crs))
        return ground_areas(shapes.ravel(), to_degrees).reshape(shapes.shape).sum(axis=0)


def _polygons(shapes: np.ndarray) -> np.ndarray:
    """Valid ones, whose intersections can be taken."""
    shapes, is_invalid = shapes.copy(), ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.buffer(shapely.make_valid(shapes[is_invalid]), 0)
    return shapes


def _geojson(source: LabelFile) -> Layer:
    content, path = source.json, source.path
    if isinstance(content, dict) and content.get("type") == "Feature":
        content = dict(features=[content])
    features = content.get("features") if isinstance(content, dict) else None
    if not isinstance(features, list):
        raise InputError(f"{path} is not GeoJSON: it has no list of `features`.")
    texts, fields = [], dict[str, list[Any]]()
    for row, feature in enumerate(features):
        properties = feature.get("properties") or {} if isinstance(feature, dict) else None
        if (
            not isinstance(properties, dict)
            or "geometry" not in feature
            or len(fields) > MAX_FIELDS
        ):
            raise InputError(
                f"{path}, feature {row + 1}: it needs a `geometry`, and may have {MAX_FIELDS} "
                "`properties`. Export it again."
            )
        try:
            texts.append(orjson.dumps(feature["geometry"] or dict(type="Polygon", coordinates=[])))
        except orjson.JSONEncodeError:
            texts.append(b"")
        for key, value in properties.items():
            if key not in fields:
                fields[key] = [None] * len(features)
            fields[key][row] = value
    shapes = shapely.from_geojson(np.array(texts, object), on_invalid="ignore")
    for row in np.flatnonzero(shapely.is_missing(shapes)).tolist():
        try:
            # More forgiving, of heights and of rings that are left open.
            shapes[row] = shapely.geometry.shape(features[row]["geometry"])
            if not np.isfinite(shapely.get_coordinates(shapes[row])).all():
                raise ValueError
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError, ShapelyError):
            raise InputError(
                f"{path}, feature {row + 1}: its geometry is not valid. Export it again."
            ) from None
    try:
        crs = str(content["crs"]["properties"]["name"]) if content.get("crs") else None
    except (KeyError, TypeError):
        raise InputError(f"{path}: its `crs` has no name. Export it again.") from None
    if crs is None and np.abs(shapely.get_coordinates(shapes)).max(initial=0) <= 360:
        crs = LONGITUDE_LATITUDE
    return Layer(path, path.stem, shapes, dict(fields), crs, content.get("generator") == GENERATOR)


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """A link to the file, beside links to its side files. pyogrio reads `;` and `!` as in a URL."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, f"linked{path.suffix.lower()}")
        for suffix in {link.suffix, ".shx", ".dbf", ".prj", ".cpg"}:
            spelt = path, path.with_suffix(suffix), path.with_suffix(suffix.upper())
            if own := next(filter(Path.exists, spelt[suffix != link.suffix :]), None):
                link.with_suffix(suffix).symlink_to(own.absolute())
        yield link


def _encoding_of(link: Path, path: Path, findings: Findings) -> str | None:
    """UTF-8 for a shapefile that names no code page. GDAL would guess Latin-1."""
    table = link.with_suffix(".dbf")
    if not table.exists() or link.with_suffix(".cpg").exists():
        return None
    content = table.read_bytes()
    # This byte may name a code page. GDAL writes 87, for "the system's own", whatever the text is.
    if (code_page := content[29:30]) not in (b"\0", b"W"):
        return None
    try:
        content[int.from_bytes(content[8:10], "little") :].decode()
    except UnicodeDecodeError:
        if code_page == b"W":
            findings.note("Shapefiles with no .cpg file, whose text is read as Latin-1", path)
            return None
        raise InputError(
            f"{path} names no encoding, and its text is not UTF-8. Write the encoding's name, such "
            f"as GBK or CP1252, in {path.with_suffix('.cpg').name} beside it."
        ) from None
    return "UTF-8"


def _field_values(read: Any, name: str, dtype: np.dtype, column: np.ndarray) -> Sequence[Any]:
    """A field's values in their own type, with None for those that are missing."""
    values = column.tolist()
    if dtype.kind == "M":
        kind = date if dtype == "datetime64[D]" else datetime
        return [it and kind.fromisoformat(it.replace("Z", "+00:00")) for it in values]
    if column.dtype.kind != "f":
        return values
    present = iter(column[~np.isnan(column)].tolist())
    if dtype.kind != "f":
        # pyogrio gives whole numbers as floats once one is missing, which rounds long ids.
        where = '"{}" IS NOT NULL'.format(name.replace('"', '""'))
        present = iter(read(columns=[name], where=where, read_geometry=False)[3][0].tolist())
    return [None if math.isnan(each) else next(present) for each in values]


def read_layers(source: LabelFile) -> Iterator[Layer]:
    """Each layer of a GeoPackage, or another file's one."""
    path = source.path
    if path.suffix.lower() not in _SIGNATURES:
        yield _geojson(source)
        return
    import pyogrio  # It loads a GDAL of its own, which most runs do not need.
    from pyogrio.errors import DataLayerError, DataSourceError

    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
            raise InputError(f"{path} is not a {path.suffix} file inside. Export it again.")
    try:
        with _plainly_named(path) as link:
            for name, kind in pyogrio.list_layers(link):
                if kind is not None:
                    options = dict(
                        datetime_as_string=True, encoding=_encoding_of(link, path, source.findings)
                    )
                    read = partial(pyogrio.raw.read, link, name, **options)
                    about, _, shapes, columns = read(force_2d=True)
                    fields = {
                        key: _field_values(read, key, np.dtype(dtype), column)
                        for key, dtype, column in zip(
                            about["fields"], about["dtypes"], columns, strict=True
                        )
                    }
                    notes = pyogrio.read_info(link, name)["layer_metadata"] or {}
                    marked = GENERATOR in notes.values()
                    name = path.stem if name == link.stem else name
                    yield Layer(path, name, shapely.from_wkb(shapes), fields, about["crs"], marked)
    except (DataSourceError, DataLayerError, ShapelyError):
        raise InputError(f"{path} is damaged, or lacks its side files. Export it again.") from None


def outlines_of(shapes: np.ndarray) -> list[list[float]]:
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    ends = (2 * np.bincount(owners, minlength=len(shapes))).cumsum()
    values = points.ravel().tolist()
    return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _is_one_object(parts: np.ndarray) -> bool:
    """Whether polygons are the pieces of one object, as where a bridge crosses a ship."""
    if len(parts) > _MAX_PIECES or (shapely.get_dimensions(parts) < 2).any():
        return False
    gaps = shapely.distance(parts[:, None], parts) + np.diag([np.inf] * len(parts))
    gap = (gaps.min(axis=1) / np.sqrt(shapely.area(parts)).clip(min=1e-9)).max()
    # Pieces lie end to end. Cars that are parked side by side are wider together than alone.
    outlines = outlines_of(np.append(parts, shapely.multipolygons(parts)))
    sides = np.linalg.norm(np.diff(smallest_rectangles(outlines), axis=1), axis=2)
    *widths, whole = sides.min(axis=1)
    return bool(gap < 1e-3 or (gap < _MAX_GAP and whole < 1.3 * max(widths)))


def _objects(
    rows: np.ndarray, shapes: np.ndarray, place: Georeference, layer: Layer, findings: Findings
) -> tuple[np.ndarray, np.ndarray]:
    """A shape for each object, with its feature's row. One feature may hold several."""
    several, parts = [], []
    for at in np.flatnonzero(shapely.get_num_geometries(shapes) > 1).tolist():
        own = shapely.get_parts(shapely.get_parts(shapes[at]))
        if _is_one_object(own):
            findings.note("Features whose parts nearly touch, read as one object", layer.path)
            continue
        what = "Features of separate parts, read as an object each"
        findings.note(what, layer.path, not isinstance(shapes[at], shapely.MultiPoint))
        several.append(at)
        parts.append(own[shapely.intersects(own, shapely.box(0, 0, place.width, place.height))])
    rows = np.concatenate(
        [np.delete(rows, several), np.repeat(rows[several], list(map(len, parts)))]
    )
    shapes = np.concatenate([np.delete(shapes, several), *parts])
    is_line = (shapely.get_dimensions(shapes) == 1) & ~shapely.is_closed(shapes)
    findings.leave_out("Lines, which enclose no object", layer.path, is_line.sum())
    return rows[~is_line], shapes[~is_line]


def labels_on(
    layer: Layer, places: Mapping[Path, Georeference], findings: Findings
) -> dict[Path, Labels]:
    """The labels of each image that the layer touches. A feature goes to every image it is on."""
    own_name = any(image.stem == layer.name for image in places)
    names = class_names(layer, DEFAULT_CLASS if own_name else layer.name, findings)
    flags = layer.field("difficult") or [0] * len(names)
    scores = layer.field("score") or [None] * len(names)
    is_area = np.array([class_key(name) in AREA_CLASSES for name in names], bool)
    labels, used = {}, np.zeros(len(names), bool)
    for image, place in places.items():
        rows, shapes = layer.on(place)
        edged_rows, edged = layer.on(place, clipped=True) if is_area.any() else (rows, shapes)
        areas = edged[is_area[edged_rows]]
        if is_area[rows].all() and not len(areas):
            continue
        used[edged_rows[is_area[edged_rows]]] = True
        used[rows], collected = True, LabelBuilder()
        rows, shapes = _objects(
            rows[~is_area[rows]], shapes[~is_area[rows]], place, layer, findings
        )
        for row, outline in zip(rows.tolist(), outlines_of(shapes), strict=True):
            collected.outline(names[row], outline, is_flagged(flags[row]))
            try:
                collected.scored(scores[row])
            except FormatError as fault:
                raise InputError(f"{layer.path}, feature {row + 1}: {fault}.") from None
        area = shapely.union_all(areas) if len(areas) else None
        labels[image] = replace(collected.labels(), area=area)
    if len(used) and not used.any():
        raise InputError(
            f"{layer.path}: none of its features lies on "
            f"{', '.join(image.stem for image in list(places)[:3])}. Check its coordinate system; "
            "GeoJSON that names none is longitude, then latitude."
        )
    findings.leave_out("Features that are empty or on no image", layer.path, (~used).sum())
    return labels


def class_names(layer: Layer, default: str, findings: Findings) -> list[str]:
    count = len(layer.geometries)
    if layer.is_area:
        return [AREA_CLASSES[0]] * count
    fields = ((key, layer.field(key)) for key in CLASS_FIELDS)
    field, values = next(
        ((key, each) for key, each in fields if each is not None and (key == "class" or any(each))),
        (None, [default] * count),
    )
    if field is None:
        findings.note(f"Features with no `class` field, read as {default!r}", layer.path, count)
    names = []
    for position, value in enumerate(values, start=1):
        try:
            names.append(class_name(value))
        except FormatError as fault:
            raise InputError(f"{layer.path}, feature {position}: {fault} in `{field}`.") from None
    return names


# Its shapes are placed on images by `labels_on`.
FORMAT = LabelFormat(
    "GeoJSON, GeoPackage or shapefile",
    (".geojson", ".json", *_SIGNATURES),
    lambda source: source.path.suffix.lower() in _SIGNATURES or source.has("features"),
    lambda source: (),
    one_file_per_image=False,
    applies_exif_rotation=False,
)
