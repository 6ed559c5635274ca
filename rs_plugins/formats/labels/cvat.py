"""CVAT for images 1.1: one XML file for all images."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from rs_plugins.files.text import Fault, coordinates
from rs_plugins.formats.labels.record import Collector, class_name, is_flagged
from rs_plugins.formats.labels.source import Entry, Format, Source, declared_size


def _add(shapes: Collector, shape: Element) -> bool:
    def numbers(*keys: str) -> list[float]:
        return coordinates([shape.attrib[key] for key in keys])

    name, radians = class_name(shape.get("label")), coordinates([shape.get("rotation", 0)])[0]
    radians = math.radians(radians)
    difficult = any(each.get("name") == "difficult" and is_flagged(each.text) for each in shape)
    if shape.tag == "box":
        shapes.box(name, numbers("xtl", "ytl", "xbr", "ybr"), difficult, radians)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        shapes.box(name, (x - across, y - down, x + across, y + down), difficult, radians)
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        shapes.box(name, (left, top, left + width, top + height), difficult)
    elif shape.tag == "polygon":
        shapes.outline(name, coordinates(re.split("[,;]", shape.attrib["points"])), difficult)
    elif shape.tag == "points":
        for point in shape.attrib["points"].split(";"):
            shapes.outline(name, coordinates(point.split(",")), difficult)
    else:
        return False
    return True


def _read(source: Source) -> Iterator[Entry]:
    if source.xml.find("track") is not None:
        raise Fault("it holds the tracks of a video. Export it as `CVAT for images`")
    for image in source.xml.iterfind("image"):
        source.where, shapes = f"image {image.get('name', '')[:80]}", Collector()
        for shape in image:
            if shape.tag != "tag" and not _add(shapes, shape):
                source.findings.note(f"Shapes of the kind {shape.tag[:20]}, left out", source.path)
        size = declared_size(image.get("width"), image.get("height"))
        yield Entry(shapes.labels(), image.attrib["name"], size)


FORMAT = Format(
    "CVAT", (".xml",), lambda source: source.xml.tag == "annotations", _read, by_own_name=False
)
