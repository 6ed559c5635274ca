"""xView (Lam et al. 2018) and AI Hub: GeoJSON whose properties hold pixel coordinates."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rs_plugins.files.text import FormatError, coordinates, excerpt, parse_json
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import LabelBuilder, Labels, class_name
from rs_plugins.geometry.shapes import upright_quads

CLASSES = {
    11: "Fixed-wing Aircraft", 12: "Small Aircraft", 13: "Passenger/Cargo Plane", 15: "Helicopter",
    17: "Passenger Vehicle", 18: "Small Car", 19: "Bus", 20: "Pickup Truck", 21: "Utility Truck",
    23: "Truck", 24: "Cargo Truck", 25: "Truck Tractor w/ Box Trailer", 26: "Truck Tractor",
    27: "Trailer", 28: "Truck Tractor w/ Flatbed Trailer", 29: "Truck Tractor w/ Liquid Tank",
    32: "Crane Truck", 33: "Railway Vehicle", 34: "Passenger Car", 35: "Cargo/Container Car",
    36: "Flat Car", 37: "Tank car", 38: "Locomotive", 40: "Maritime Vessel", 41: "Motorboat",
    42: "Sailboat", 44: "Tugboat", 45: "Barge", 47: "Fishing Vessel", 49: "Ferry", 50: "Yacht",
    51: "Container Ship", 52: "Oil Tanker", 53: "Engineering Vehicle", 54: "Tower crane",
    55: "Container Crane", 56: "Reach Stacker", 57: "Straddle Carrier", 59: "Mobile Crane",
    60: "Dump Truck", 61: "Haul Truck", 62: "Scraper/Tractor", 63: "Front loader/Bulldozer",
    64: "Excavator", 65: "Cement Mixer", 66: "Ground Grader", 71: "Hut/Tent", 72: "Shed",
    73: "Building", 74: "Aircraft Hangar", 76: "Damaged Building", 77: "Facility",
    79: "Construction Site", 83: "Vehicle Lot", 84: "Helipad", 86: "Storage Tank",
    89: "Shipping container lot", 91: "Shipping Container", 93: "Pylon", 94: "Tower",
}  # fmt: skip
# These ids occur in the labels but are not classes. The official scorer skips them.
STRAY_IDS = (75, 82, 87)

_SMALL = {17, 18, 19, 20, 21, 23, 24, 26, 27, 28, 32, 41, 60, 62, 63, 64, 65, 66, 91}
_LARGE = {13, 40, 45, 49, 51, 52, 54, 55, 57, 74, 77, 79, 83, 89}
_COMMON = {
    13, 17, 18, 19, 20, 21, 23, 24, 25, 26, 27, 28, 34, 35, 41,
    47, 60, 63, 64, 71, 72, 73, 76, 77, 79, 83, 86, 89, 91,
}  # fmt: skip
GROUPS = {
    group: [name for type_id, name in CLASSES.items() if type_id in members]
    for group, members in dict(
        small=_SMALL,
        medium=CLASSES.keys() - _SMALL - _LARGE,
        large=_LARGE,
        common=_COMMON,
        rare=CLASSES.keys() - _COMMON,
    ).items()
}


def _slim(entry: dict[str, Any]) -> Any:
    """Keep only three values of each feature while the JSON is parsed, to save memory."""
    if "bounds_imcoords" in entry:
        return entry.get("image_id"), entry.get("type_id"), entry["bounds_imcoords"]
    return entry["properties"] if isinstance(entry.get("properties"), tuple) else entry


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    content = parse_json(source.text, source.path, object_hook=_slim)
    images: dict[str, tuple[list[float], list[str]]] = {}
    for feature in source.numbered("feature", content["features"]):
        if not isinstance(feature, tuple) or not isinstance(feature[0], str):
            raise FormatError("it needs the properties image_id, type_id and bounds_imcoords")
        image, type_id, bounds = feature
        boxes, names = images.setdefault(image, ([], []))
        if (type_id := coordinates([type_id])[0]) in STRAY_IDS:
            source.findings.leave_out(f"Objects with the stray id {type_id:g}", image)
        elif type_id not in CLASSES:
            raise FormatError(f"{type_id:g} is not one of xView's type ids")
        elif not bounds:
            source.findings.leave_out("Objects with no box", image)
        else:
            box = coordinates(bounds.split(",") if isinstance(bounds, str) else bounds)
            if len(box) != 4:
                raise FormatError(f"{excerpt(bounds)} is not xmin,ymin,xmax,ymax")
            boxes += box
            names.append(CLASSES[int(type_id)])
    for image, (boxes, names) in images.items():
        yield ImageRecord(Labels.of(box_quads(boxes), names), image)


FORMAT = LabelFormat(
    "xView",
    (".geojson", ".json"),
    lambda source: '"bounds_imcoords"' in source.text,
    _read,
    one_file_per_image=False,
    applies_exif_rotation=False,
)


def box_quads(boxes: Any) -> np.ndarray:
    """The corners of horizontal boxes. An inverted box is empty, as in the official scorer."""
    bounds = np.reshape(boxes, (-1, 4))
    return upright_quads(np.hstack([bounds[:, :2], np.maximum(bounds[:, :2], bounds[:, 2:])]))


def _read_aihub(source: LabelFile) -> Iterator[ImageRecord]:
    shapes, image = LabelBuilder(), None
    for feature in source.numbered("feature", source.json["features"]):
        about = feature["properties"]
        image = about.get("image_id")
        if about["object_imcoords"] == "EMPTY":
            source.findings.leave_out("Features that are no objects", source.path)
        else:
            corners = coordinates(about["object_imcoords"].split(","))
            shapes.outline(class_name(about["type_name"]), corners)
    yield ImageRecord(shapes.labels(), image if isinstance(image, str) else None)


AI_HUB = LabelFormat(
    "AI Hub",
    (".json", ".geojson"),
    lambda source: '"object_imcoords"' in source.text,
    _read_aihub,
    applies_exif_rotation=False,
)
