"""CVAT for images 1.1: one XML file for all images."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from rs_plugins.files.text import FormatError, coordinates
from rs_plugins.formats.labels import masks
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import LabelBuilder, class_name, is_flagged


def _add(shapes: LabelBuilder, shape: Element) -> bool:
    """Add a shape, and return whether its kind is one that we read."""

    def numbers(*keys: str) -> list[float]:
        return coordinates([shape.attrib[key] for key in keys])

    name = class_name(shape.get("label"))
    radians = math.radians(*coordinates([shape.get("rotation", 0)]))
    difficult = any(each.get("name") == "difficult" and is_flagged(each.text) for each in shape)
    if shape.tag == "box":
        shapes.box(name, numbers("xtl", "ytl", "xbr", "ybr"), difficult, radians)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        shapes.box(name, (x - across, y - down, x + across, y + down), difficult, radians)
    elif shape.tag == "mask":
        *corner, width = numbers("left", "top", "width")
        runs = list(map(int, shape.attrib["rle"].split(",")))
        points = masks.outline_of_runs(runs, int(width)) + np.array(corner)
        shapes.outline(name, points.ravel().tolist(), difficult)
    elif shape.tag == "polygon":
        shapes.outline(name, coordinates(re.split("[,;]", shape.attrib["points"])), difficult)
    elif shape.tag == "points":
        for point in shape.attrib["points"].split(";"):
            shapes.outline(name, coordinates(point.split(",")), difficult)
    else:
        return False
    return True


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    if source.xml.find("track") is not None:
        raise FormatError("it holds the tracks of a video. Export it as `CVAT for images`")
    for image in source.xml.iterfind("image"):
        source.where, shapes = f"image {image.get('name', '')[:80]}", LabelBuilder()
        for shape in image:
            if not _add(shapes, shape):
                source.findings.leave_out(f"Shapes of the kind {shape.tag[:20]}", source.path)
        size = declared_size(image.get("width"), image.get("height"))
        yield ImageRecord(shapes.labels(), image.attrib["name"], size, image.get("subset", ""))


FORMAT = LabelFormat(
    "CVAT",
    (".xml",),
    lambda source: source.xml.tag == "annotations",
    _read,
    one_file_per_image=False,
)
