"""CSV files of boxes or of points, for one image or for many."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.files.text import FormatError, coordinates, empty_file, number
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.layers import Layer
from rs_plugins.formats.labels.record import (
    AREA_CLASSES,
    DEFAULT_CLASS,
    LabelBuilder,
    Labels,
    class_name,
    is_flagged,
)
from rs_plugins.imagery.georeference import LONGITUDE_LATITUDE, Georeference

_CORNERS = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
# The accepted headers of each column, without case or punctuation. Earlier ones are preferred.
_COLUMNS = dict(
    image="imagepath image imageid imagename file filename filepath path",
    label="class classname label category",
    x="x cx col column xcenter centerx",
    y="y cy row ycenter centery",
    longitude="longitude lon long lng",
    latitude="latitude lat",
    easting="easting east",
    northing="northing north",
    xmin="xmin minx left x1",
    ymin="ymin miny top y1",
    xmax="xmax maxx right x2",
    ymax="ymax maxy bottom y2",
    width="width w boxwidth bboxwidth",
    height="height h boxheight bboxheight",
    angle="angle rotation theta",
    score="score confidence",
    difficult="difficult",
    **{corner: corner for corner in _CORNERS},
)
_BOUNDS, _SIDES = ("xmin", "ymin", "xmax", "ymax"), ("width", "height")
_CORNER_AND_SIDES, _XY_AND_SIDES = ("xmin", "ymin", *_SIDES), ("x", "y", *_SIDES)
_DEGREES, _MAP_UNITS = ("longitude", "latitude"), ("easting", "northing")
_SHAPES = (_CORNERS, _BOUNDS, _CORNER_AND_SIDES, _XY_AND_SIDES, ("x", "y"), _DEGREES, _MAP_UNITS)
_SEPARATORS = "\t;, "
_THOUSANDS = re.compile(r"[1-9]\d?,\d{3}")
_EXPECTED = (
    "The columns are x and y, or xmin, ymin, xmax and ymax, in pixels, and optionally class and "
    "image"
)


class Header(NamedTuple):
    separator: str
    columns: dict[str, int]
    shape: tuple[str, ...]
    line: int
    length: int


def _rows(text: str, separator: str, source: LabelFile) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error:
        raise InputError(
            f"{source.path}, line {reader.line_num}: this is no row of a table."
        ) from None


def _header(source: LabelFile) -> Header | None:
    start = source.text.lstrip("\n")[:4096]
    blank_lines = len(source.text) - len(source.text.lstrip("\n"))
    for separator in _SEPARATORS:
        for line, row in list(_rows(start, separator, source))[:4]:
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
            columns = {
                key: names.index(name)
                for key, known in _COLUMNS.items()
                for name in known.split()[::-1]
                if name in names
            }
            for shape in _SHAPES:
                if columns.keys() >= set(shape):
                    return Header(separator, columns, shape, line + blank_lines, len(row))
    return None


def _bare_header(source: LabelFile) -> Header:
    """With no header, the columns are x, y and perhaps a class."""
    first = source.text.strip().partition("\n")[0]
    separator = next((mark for mark in _SEPARATORS if mark in first), " ")
    _, row = next(_rows(first, separator, source), (0, ["", ""]))
    if len(row) > 3 or (len(row) == 3 and number(row[2]) is not None):
        raise FormatError(
            f"it needs a header, since its numbers may mean several things. {_EXPECTED}"
        )
    columns = dict(zip(("x", "y", "label"), range(max(2, len(row))), strict=False))
    return Header(separator, columns, ("x", "y"), 0, len(columns))


def _numbers(cells: list[str]) -> list[float]:
    if "," not in "".join(cells):
        return coordinates(cells)
    if unclear := next(filter(_THOUSANDS.fullmatch, cells), None):
        raise FormatError(f"the comma in {unclear} may mark thousands or decimals")
    # Any other comma that is still in a field is a decimal one.
    return coordinates([cell.replace(",", ".") for cell in cells])


def _unescaped(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell


def _adder(header: Header) -> Callable[[LabelBuilder, str, list[float], bool], None]:
    if header.shape == _XY_AND_SIDES:
        raise FormatError(
            "x, y, width and height are boxes, but x and y may be a corner or the centre. For a "
            "corner, call them xmin and ymin; or else give xmin, ymin, xmax and ymax"
        )
    if "angle" in header.columns and len(header.shape) == 4:
        raise FormatError(
            "its angle may be in degrees or in radians. Give the corners, as x1 to y4"
        )
    if header.shape == _CORNER_AND_SIDES:
        return lambda shapes, name, box, flag: shapes.box(
            name, (*box[:2], box[0] + box[2], box[1] + box[3]), flag
        )
    return LabelBuilder.box if header.shape == _BOUNDS else LabelBuilder.outline


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    if not source.text.strip():
        raise empty_file(source.path)
    header = _header(source) or _bare_header(source)
    columns, add = header.columns, _adder(header)
    places = [columns[key] for key in header.shape]
    image, label, flag, score = map(columns.get, ("image", "label", "difficult", "score"))
    sized = header.shape in (_CORNERS, _BOUNDS) and columns.keys() >= set(_SIDES)
    found: dict[str | None, LabelBuilder] = {} if image is not None else {None: LabelBuilder()}
    sizes, largest = {}, 0.0
    for line, row in _rows(source.text, header.separator, source):
        if line <= header.line:
            continue
        source.where = f"line {line}"
        if any(row[header.length :]) or len(row) <= max(*places, image or 0, label or 0):
            raise FormatError(f"it has {len(row)} fields. {_EXPECTED}")
        row += [""] * (header.length - len(row))
        name = None if image is None else _unescaped(row[image])
        shapes = found.get(name) or found.setdefault(name, LabelBuilder())
        cells = [row[place] for place in places]
        values = _numbers(cells) if any(cells) or image is None else [0.0] * 4
        # A row with no box, or with only zeros, lists an image that has no objects.
        if any(values) or len(values) == 2:
            kind = DEFAULT_CLASS if label is None else class_name(_unescaped(row[label]))
            add(shapes, kind, values, flag is not None and is_flagged(row[flag]))
            shapes.scored(None if score is None else row[score])
            largest = max(largest, *values)
            size = declared_size(*(row[columns[side]] for side in _SIDES)) if sized else None
            # Width and height may be the box's own, and not the image's.
            if size and abs(size[0] - (max(values[::2]) - min(values[::2]))) > 1:
                sizes[name] = size if header.shape == _BOUNDS else None
    source.where = ""
    if 0 < largest <= 1 and len(places) > 2:
        raise FormatError("its boxes are shares of the image. Give them in pixels")
    for name, shapes in found.items():
        yield ImageRecord(shapes.labels(), name, sizes.get(name))


class Placed(NamedTuple):
    """A table's shapes for one image, with that image's size and georeferencing."""

    labels: Labels
    size: Sequence[int]
    place: Georeference | None

    def holds(self, points: np.ndarray) -> bool:
        """Whether any of these pixel positions is on the image, or just off its edge."""
        return bool((np.abs(points / self.size - 0.5) <= 0.55).all(axis=1).any())

    def map_system(self) -> str | None:
        """The coordinate system that puts the shapes on the image, if pixels are in doubt."""
        objects, place = self.labels.objects, self.place
        if not place or (self.holds(objects.centres) and _spread([self.labels]) >= 1):
            return None
        systems = filter(None, [_degrees_if_possible(self.labels), place.crs])
        return next(
            (it for it in systems if self.holds(place.pixels_of(objects.centres, it))), None
        )


def _spread(parts: Sequence[Labels]) -> float:
    return np.ptp(np.vstack([it.objects.points.reshape(-1, 2) for it in parts]), axis=0).max()


def _degrees_if_possible(labels: Labels) -> str | None:
    return LONGITUDE_LATITUDE if np.abs(labels.objects.quads).max(initial=0) <= 360 else None


def is_on_map(source: LabelFile, images: Sequence[Placed]) -> bool:
    """Whether a table is in degrees or map units, and not in pixels.

    A GIS calls such columns X and Y too, so where they fall on the table's images decides.
    """
    if (header := _header(source)) and header.shape in (_DEGREES, _MAP_UNITS):
        return True
    if not (images := [each for each in images if len(each.labels.objects)]):
        return False
    if all(each.map_system() for each in images):
        return True
    is_one_spot = 0 < _spread([each.labels for each in images]) < 1
    if is_one_spot or not any(each.holds(each.labels.objects.centres) for each in images):
        raise InputError(
            f"{source.path}: as pixels, its coordinates lie all on one spot or all outside the "
            "image. Degrees or map units need a georeferenced image that they fall on, with "
            "the longitude as x."
        )
    return False


def map_layer(source: LabelFile, labels: Labels, image: Placed | None) -> Layer:
    """The shapes of a table that ``is_on_map``."""
    objects, header = labels.objects, _header(source)
    if header and header.shape in (_DEGREES, _MAP_UNITS):
        crs = LONGITUDE_LATITUDE if header.shape == _DEGREES else None
    else:
        crs = image.map_system() if image and len(objects) else _degrees_if_possible(labels)
    shapes = (
        shapely.points(objects.centres) if objects.are_points else shapely.polygons(objects.points)
    )
    names, flags = labels.names, objects.difficult.tolist()
    if labels.area:
        shapes, names, flags = (
            np.append(shapes, labels.area),
            [*names, AREA_CLASSES[0]],
            [*flags, 0],
        )
    return Layer(source.path, source.path.stem, shapes, {"class": names, "difficult": flags}, crs)


def _has_boxes(source: LabelFile) -> bool:
    return bool((header := _header(source)) and len(header.shape) > 2)


def _has_points(source: LabelFile) -> bool:
    """A file with no header must have its image's name, and start with a number."""
    start = source.text.strip()[:1]
    return bool(_header(source) or (source.displayed_size and start in '-+.0123456789"'))


def _has_scores(source: LabelFile) -> bool:
    return bool((header := _header(source)) and "score" in header.columns)


BOXES = LabelFormat("boxes in a CSV", (".csv",), _has_boxes, _read, False, is_predicted=_has_scores)
POINTS = LabelFormat(
    "points in a CSV", (".csv",), _has_points, _read, False, True, is_predicted=_has_scores
)
