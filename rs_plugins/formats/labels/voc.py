"""PASCAL VOC's XML, and its oriented variants: DIOR-R, roLabelImg, DroneVehicle, HRSC, FAIR1M."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from rs_plugins.files.text import FormatError, coordinates
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import LabelBuilder, class_name, is_flagged

_DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]


def _numbers(element: Element, *tags: str) -> list[float]:
    texts = list(map(element.findtext, tags))
    if None in texts:
        raise FormatError(f"it has no <{tags[texts.index(None)]}>")
    return coordinates(texts)


def _add_rotated(shapes: LabelBuilder, name: str, box: list[float], difficult: bool) -> None:
    if abs(angle := box[4]) > 2 * math.pi + 1e-3:
        raise FormatError(f"its angle is {angle:g}, and must be in radians")
    shapes.centred_box(name, box[:4], difficult, angle)


def _record(root: Element, shapes: LabelBuilder) -> ImageRecord:
    size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
    return ImageRecord(shapes.labels(), (root.findtext("filename") or "").strip() or None, size)


def _cvat_rotation(element: Element) -> float:
    for each in element.iter("attribute"):
        if (each.findtext("name") or "").strip() == "rotation":
            return math.radians(*_numbers(each, "value"))
    return 0


def _add(shapes: LabelBuilder, element: Element) -> None:
    name = class_name(element.findtext("name"))
    difficult = is_flagged(element.findtext("difficult"))
    if (oriented := element.find("robndbox")) is not None:
        if oriented.find("cx") is not None:
            _add_rotated(shapes, name, _numbers(oriented, "cx", "cy", "w", "h", "angle"), difficult)
        else:
            shapes.outline(name, _numbers(oriented, *_DIOR_CORNERS), difficult)
    elif (polygon := element.find("polygon")) is not None and polygon.find("x1") is not None:
        count = max(3, len(polygon) // 2)
        tags = (f"{axis}{corner + 1}" for corner in range(count) for axis in "xy")
        shapes.outline(name, _numbers(polygon, *tags), difficult)
    elif (upright := element.find("bndbox")) is not None:
        bounds = _numbers(upright, "xmin", "ymin", "xmax", "ymax")
        shapes.box(name, bounds, difficult, _cvat_rotation(element))
    elif (point := element.find("point")) is not None:
        shapes.outline(name, _numbers(point, "x", "y"), difficult)
    else:
        raise FormatError("it has no <robndbox>, <polygon> or <bndbox>")


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    shapes = LabelBuilder()
    for element in source.numbered("object", source.xml.iter("object")):
        _add(shapes, element)
    yield _record(source.xml, shapes)


FORMAT = LabelFormat(
    "VOC, DIOR-R, roLabelImg or DroneVehicle",
    (".xml",),
    lambda source: source.xml.tag == "annotation",
    _read,
    unlisted_are_background=True,
)


def _read_hrsc(source: LabelFile) -> Iterator[ImageRecord]:
    shapes, root = LabelBuilder(), source.xml
    for element in source.numbered("object", root.iter("hrsc_object")):
        box = _numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
        # Its 31 kinds of ship are one class in the benchmark, as in MMRotate.
        _add_rotated(shapes, "ship", box, is_flagged(element.findtext("difficult")))
    size = declared_size(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))
    yield ImageRecord(shapes.labels(), size=size)


HRSC = LabelFormat(
    "HRSC2016",
    (".xml",),
    lambda source: source.xml.tag == "hrsc_image",
    _read_hrsc,
    unlisted_are_background=True,
)


def _read_fair1m(source: LabelFile) -> Iterator[ImageRecord]:
    shapes = LabelBuilder()
    for element in source.numbered("object", source.xml.iter("object")):
        values = ",".join(point.text or "" for point in element.iter("point")).split(",")
        shapes.outline(class_name(element.findtext("possibleresult/name")), coordinates(values))
    yield _record(source.xml, shapes)


FAIR1M = LabelFormat(
    "FAIR1M",
    (".xml",),
    lambda source: source.xml.find("objects/object/possibleresult") is not None,
    _read_fair1m,
    unlisted_are_background=True,
)
