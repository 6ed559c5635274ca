"""The XML label formats: VOC, its oriented kin DIOR-R and roLabelImg, and HRSC2016."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from rs_plugins.errors import InputError
from rs_plugins.formats.geometry import box_corners, upright_quads
from rs_plugins.formats.labels import LabelFile, class_name, is_flagged
from rs_plugins.formats.text import check_size, coordinates

MAX_XML_BYTES = 64 << 20

_DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]


def read_labels(path: Path) -> LabelFile:
    check_size(path, MAX_XML_BYTES)
    try:
        content = path.read_bytes().lstrip()
        if not content:
            return LabelFile.of()
        root = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are never expanded.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag not in ("annotation", "hrsc_image"):
        raise InputError(f"{path} starts with <{root.tag[:40]}>, not <annotation> or <HRSC_Image>.")

    quads, names, flags = [], [], []
    for position, element in enumerate([*root.iter("object"), *root.iter("hrsc_object")], start=1):
        try:
            if element.tag == "hrsc_object":
                # Its 31 kinds of ship are one class in the benchmark, as in MMRotate.
                quads.append(
                    _box(element, [f"mbox_{part}" for part in ("cx", "cy", "w", "h", "ang")])
                )
                names.append("ship")
            else:
                quads.append(_outline(element))
                names.append(class_name(element.findtext("name")))
        except ValueError as fault:
            raise InputError(f"{path}, object {position}: {fault}.") from None
        flags.append(is_flagged(element.findtext("difficult")))
    return LabelFile.of(quads, names, flags)


def _numbers(element: Element, tags: list[str]) -> list[float]:
    for tag in tags:
        if element.find(tag) is None:
            raise ValueError(f"it has no <{tag}>")
    return coordinates([element.findtext(tag) for tag in tags])


def _box(element: Element, tags: list[str]) -> np.ndarray:
    x, y, width, height, angle = _numbers(element, tags)
    if abs(angle) > 2 * math.pi + 1e-3:
        raise ValueError(f"its angle is {angle:g}, and must be in radians")
    return box_corners(x, y, width, height, angle).ravel()


def _outline(element: Element) -> np.ndarray:
    if (oriented := element.find("robndbox")) is not None:
        if oriented.find("cx") is not None:
            return _box(oriented, ["cx", "cy", "w", "h", "angle"])
        return np.array(_numbers(oriented, _DIOR_CORNERS))
    if (upright := element.find("bndbox")) is None:
        raise ValueError("it has neither <robndbox> nor <bndbox>")
    return upright_quads(_numbers(upright, ["xmin", "ymin", "xmax", "ymax"]))[0]
