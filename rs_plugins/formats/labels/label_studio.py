"""Label Studio's JSON export: a list of tasks, with shapes in percent of the image."""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from rs_plugins.files.listing import without_image_suffix
from rs_plugins.files.text import FormatError, coordinates
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import DEFAULT_CLASS, LabelBuilder, class_name, rotated


def _image_of(data: dict[str, Any]) -> str:
    for value in (data.get("image"), *data.values()):
        address = urlsplit(value if isinstance(value, str) else "")
        path = parse_qs(address.query).get("d", [unquote(address.path)])[0]
        if without_image_suffix(path) != path:
            return re.sub(r"^.*upload/\d+/[0-9a-f]{8}-", "", path)
    raise FormatError("it names no image")


def _add(shapes: LabelBuilder, name: str, value: dict[str, Any], size: tuple[float, float]) -> None:
    across, down = size[0] / 100, size[1] / 100
    if "points" in value:
        points = map(coordinates, value["points"])
        shapes.outline(name, [each for x, y in points for each in (x * across, y * down)])
        return
    x, y, degrees = coordinates([value["x"], value["y"], value.get("rotation") or 0])
    x, y = x * across, y * down
    if "radiusX" in value:
        wide, high = coordinates([value["radiusX"], value["radiusY"]])
        bounds = x - wide * across, y - high * down, x + wide * across, y + high * down
        shapes.box(name, bounds, radians=math.radians(degrees))
    elif "height" in value:
        wide, high = coordinates([value["width"], value["height"]])
        right, bottom = x + wide * across, y + high * down
        corners = [x, y, right, y, right, bottom, x, bottom]
        shapes.outline(name, rotated(corners, math.radians(degrees), x, y))
    else:
        shapes.outline(name, [x, y])


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    for task in source.numbered("task", source.json):
        image = _image_of(task["data"])
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        if not done:
            source.findings.leave_out("Tasks that nobody has finished", image)
            continue
        source.findings.note(
            "Tasks done twice, read by the latest or the truth", image, len(done) > 1
        )
        chosen = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
        # A region's shape and its class may be two results with one id.
        regions: dict[object, dict[str, Any]] = {}
        size = None
        for index, result in enumerate(chosen["result"]):
            own_size = declared_size(result.get("original_width"), result.get("original_height"))
            size = own_size or size
            regions.setdefault(result.get("id", index), {}).update(result.get("value") or {})
        shapes = LabelBuilder()
        for value in regions.values():
            names = [each[0] for key, each in value.items() if key.endswith("labels") and each]
            if "rle" in value:
                raise FormatError("it holds a brush mask. Draw rectangles or polygons")
            if "x" in value or "points" in value:
                if size is None:
                    raise FormatError("it gives no original_width and original_height")
                _add(shapes, class_name(names[0]) if names else DEFAULT_CLASS, value, size)
        yield ImageRecord(shapes.labels(), image, size)


FORMAT = LabelFormat(
    "Label Studio",
    (".json",),
    lambda source: source.lists("data", "annotations"),
    _read,
    one_file_per_image=False,
)
