"""VOC's XML, and its oriented kin: DIOR-R, roLabelImg, DroneVehicle, HRSC2016 and FAIR1M."""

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


def numbers(element: Element, *tags: str) -> list[float]:
    texts = list(map(element.findtext, tags))
    if None in texts:
        raise FormatError(f"it has no <{tags[texts.index(None)]}>")
    return coordinates(texts)


def add_turned(shapes: LabelBuilder, name: str, box: list[float], difficult: bool) -> None:
    x, y, width, height, angle = box
    if abs(angle) > 2 * math.pi + 1e-3:
        raise FormatError(f"its angle is {angle:g}, and must be in radians")
    bounds = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    shapes.box(name, bounds, difficult, angle)


def entry(root: Element, shapes: LabelBuilder) -> ImageRecord:
    size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
    return ImageRecord(shapes.labels(), (root.findtext("filename") or "").strip() or None, size)


def _cvat_rotation(element: Element) -> float:
    for each in element.iter("attribute"):
        if (each.findtext("name") or "").strip() == "rotation":
            return math.radians(*numbers(each, "value"))
    return 0


def _add(shapes: LabelBuilder, element: Element) -> None:
    name, difficult = (
        class_name(element.findtext("name")),
        is_flagged(element.findtext("difficult")),
    )
    if (oriented := element.find("robndbox")) is not None:
        if oriented.find("cx") is not None:
            add_turned(shapes, name, numbers(oriented, "cx", "cy", "w", "h", "angle"), difficult)
        else:
            shapes.outline(name, numbers(oriented, *_DIOR_CORNERS), difficult)
    elif (polygon := element.find("polygon")) is not None and polygon.find("x1") is not None:
        tags = (
            f"{axis}{corner + 1}" for corner in range(max(3, len(polygon) // 2)) for axis in "xy"
        )
        shapes.outline(name, numbers(polygon, *tags), difficult)
    elif (upright := element.find("bndbox")) is not None:
        bounds = numbers(upright, "xmin", "ymin", "xmax", "ymax")
        shapes.box(name, bounds, difficult, _cvat_rotation(element))
    elif (point := element.find("point")) is not None:
        shapes.outline(name, numbers(point, "x", "y"), difficult)
    else:
        raise FormatError("it has no <robndbox>, <polygon> or <bndbox>")


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    shapes = LabelBuilder()
    for position, element in enumerate(source.xml.iter("object"), start=1):
        source.where = f"object {position}"
        _add(shapes, element)
    yield entry(source.xml, shapes)


FORMAT = LabelFormat(
    "VOC, DIOR-R, roLabelImg or DroneVehicle",
    (".xml",),
    lambda source: source.xml.tag == "annotation",
    _read,
    silence_is_background=True,
)


def _read_hrsc(source: LabelFile) -> Iterator[ImageRecord]:
    shapes, root = LabelBuilder(), source.xml
    for position, element in enumerate(root.iter("hrsc_object"), start=1):
        source.where = f"object {position}"
        box = numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
        # Its 31 kinds of ship are one class in the benchmark, as in MMRotate.
        add_turned(shapes, "ship", box, is_flagged(element.findtext("difficult")))
    size = declared_size(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))
    yield ImageRecord(shapes.labels(), size=size)


HRSC = LabelFormat(
    "HRSC2016",
    (".xml",),
    lambda source: source.xml.tag == "hrsc_image",
    _read_hrsc,
    silence_is_background=True,
)


def _read_fair1m(source: LabelFile) -> Iterator[ImageRecord]:
    shapes = LabelBuilder()
    for position, element in enumerate(source.xml.iter("object"), start=1):
        source.where = f"object {position}"
        values = ",".join(point.text or "" for point in element.iter("point")).split(",")
        shapes.outline(class_name(element.findtext("possibleresult/name")), coordinates(values))
    yield entry(source.xml, shapes)


FAIR1M = LabelFormat(
    "FAIR1M",
    (".xml",),
    lambda source: source.xml.find("objects/object/possibleresult") is not None,
    _read_fair1m,
    silence_is_background=True,
)
