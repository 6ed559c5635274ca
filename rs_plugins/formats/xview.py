"""xView (Lam et al. 2018): its classes, its one GeoJSON of labels, and its detection files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.detections import Detections, parse_table
from rs_plugins.formats.files import by_name, without_image_suffix
from rs_plugins.formats.geometry import upright_quads
from rs_plugins.formats.labels import Findings, LabelFile, Scene, spelt_as
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.text import coordinates, parse_json, read_text, shown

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
# These occur in the labels, but are no class. The official scorer skips them.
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
_EXPECTED = "Each line must be `xmin ymin xmax ymax type_id score`."


def _slim(entry: dict[str, Any]) -> Any:
    """Drops all but three values of a feature as it is parsed, which saves most of the memory."""
    if "bounds_imcoords" in entry:
        return entry.get("image_id"), entry.get("type_id"), entry["bounds_imcoords"]
    return entry["properties"] if isinstance(entry.get("properties"), tuple) else entry


def parse_scenes(text: str, path: Path, findings: Findings) -> list[Scene]:
    """A scene for each image that is mentioned, not yet paired with its file."""
    content = parse_json(text, path, object_hook=_slim)
    features = content.get("features") if isinstance(content, dict) else None
    if not isinstance(features, list):
        raise InputError(f"{path} is not a FeatureCollection. Download it again.")
    images: dict[str, tuple[list[float], list[str]]] = {}
    for position, feature in enumerate(features, start=1):
        try:
            if not isinstance(feature, tuple) or not isinstance(feature[0], str):
                raise ValueError("it needs the properties image_id, type_id and bounds_imcoords")
            image, type_id, bounds = feature
            boxes, names = images.setdefault(image, ([], []))
            if (type_id := coordinates([type_id])[0]) in STRAY_IDS:
                findings.note(f"Objects with the stray id {type_id:g}, left out", image)
            elif type_id not in CLASSES:
                raise ValueError(f"{type_id:g} is not one of xView's type ids")
            elif not bounds:
                findings.note("Objects with no box, left out", image)
            else:
                box = coordinates(bounds.split(",") if isinstance(bounds, str) else bounds)
                if len(box) != 4:
                    raise ValueError(f"{shown(bounds)} is not xmin,ymin,xmax,ymax")
                boxes += box
                names.append(CLASSES[int(type_id)])
        except ValueError as fault:
            raise InputError(f"{path}, feature {position}: {fault}.") from None
    return [
        Scene(without_image_suffix(image), None, path, LabelFile.of(_quads(boxes), names))
        for image, (boxes, names) in images.items()
    ]


def _quads(boxes: Any) -> np.ndarray:
    """A box that ends before it starts is empty, as it is to the official scorer."""
    bounds = np.reshape(boxes, (-1, 4))
    return upright_quads(np.hstack([bounds[:, :2], np.maximum(bounds[:, :2], bounds[:, 2:])]))


def type_ids(classes: Sequence[str]) -> np.ndarray:
    """Of classes called by xView's names or by its numbers."""
    ids = {key: type_id for type_id, name in CLASSES.items() for key in (name, str(type_id))}
    for name in classes:
        if spelt_as(list(ids), name) not in ids:
            raise InputError(f"xView has no class {name!r}. Choose another --format.")
    return np.array([ids[spelt_as(list(ids), name)] for name in classes], int)


def write_detections(path: Path, objects: Objects, classes: Sequence[str]) -> None:
    """Best first, which is the order that the official scorer matches in."""
    objects = objects[objects.scores > 0].best_first()
    # The scorer stops at a negative coordinate, or a score above 1.
    columns = (
        objects.bounds.clip(min=0),
        type_ids(classes)[objects.labels],
        objects.scores.clip(max=1),
    )
    lines = (
        f"{' '.join(f'{value:.10g}' for value in box)} {type_id} {score!r}\n"
        for box, type_id, score in zip(*(column.tolist() for column in columns), strict=True)
    )
    path.write_text("".join(lines), newline="\n")


def detection_files(folder: Path) -> dict[str, Path]:
    """The ``<image>.tif.txt`` files, by image name."""
    named = by_name(path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() == ".txt")
    return {
        without_image_suffix(name): path
        for name, path in named.items()
        if without_image_suffix(name) != name
    }


def read_detections(files: dict[str, Path]) -> Detections:
    labels = {type_id: label for label, type_id in enumerate(CLASSES)}
    found = {}
    for image, path in files.items():
        _, table = parse_table(read_text(path), path, 6, _EXPECTED, named=False)
        table = table[~np.isin(table[:, 4], STRAY_IDS) & (table[:, 5] > 0)]
        if unknown := set(table[:, 4].tolist()) - labels.keys():
            raise InputError(
                f"{path}: {min(unknown):g} is not one of xView's type ids. {_EXPECTED}"
            )
        found[image] = Objects.of(
            _quads(table[:, :4]), [labels[each] for each in table[:, 4].tolist()], table[:, 5]
        )
    return Detections.of(found, list(CLASSES.values()))
