"""Label Studio's JSON export: a list of tasks, with shapes in percent of the image."""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from rs_plugins.files.listing import without_image_suffix
from rs_plugins.files.text import FormatError, coordinates
from rs_plugins.formats.labels import masks
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import DEFAULT_CLASS, LabelBuilder, class_name, rotated

_SHAPE_KEYS = {"x", "points", "vertices", "imageDataURL"}
# A result with only these answers a question about the whole image, and is no region.
_ANSWER_KEYS = {"choices", "taxonomy", "text", "rating", "number", "datetime"}


def _classes_of(value: dict[str, Any]) -> list[Any]:
    """A region's labels, or else what was chosen for it."""
    labels = [name for key, names in value.items() if key.endswith("labels") for name in names]
    return labels or value.get("choices") or [path[-1] for path in value.get("taxonomy") or ()]


def _image_of(data: dict[str, Any]) -> str:
    for value in (data.get("image"), *data.values()):
        address = urlsplit(value if isinstance(value, str) else "")
        path = parse_qs(address.query).get("d", [unquote(address.path)])[0]
        if without_image_suffix(path) != path:
            return path
    raise FormatError("it names no image")


def _add(shapes: LabelBuilder, name: str, value: dict[str, Any], size: tuple[float, float]) -> None:
    across, down = size[0] / 100, size[1] / 100
    if "imageDataURL" in value:
        mask = masks.png_mask(value["imageDataURL"])
        scaled = np.reshape(masks.outline_of_mask(mask), (-1, 2)) * size / mask.shape[::-1]
        shapes.outline(name, scaled.ravel().tolist())
        return
    if "points" in value or "vertices" in value:
        points = map(
            coordinates, value.get("points") or ([it["x"], it["y"]] for it in value["vertices"])
        )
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
    if source.lists("annotation_id", "annotator"):
        raise FormatError("it is Label Studio's JSON-MIN, which lacks things. Export it as JSON")
    for task in source.numbered("task", source.json):
        address = _image_of(task["data"])
        image = re.sub(r"^.*upload/\d+/[0-9a-f]{8}-", "", address)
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
            if "rle" in value:
                raise FormatError("it holds a brush mask. Draw rectangles or polygons")
            if "vertices" in value and not value.get("closed") and len(value["vertices"]) > 1:
                source.findings.leave_out("Lines, which enclose no object", image)
            elif value.keys() & _SHAPE_KEYS:
                if size is None:
                    raise FormatError("it gives no original_width and original_height")
                first, *others = _classes_of(value) or [DEFAULT_CLASS]
                source.findings.note(
                    "Regions of several classes, read as the first", image, bool(others)
                )
                _add(shapes, class_name(first), value, size)
            elif value.keys() - _ANSWER_KEYS:
                source.findings.leave_out("Regions of a kind that is unknown here", image)
        yield ImageRecord(
            shapes.labels(), image, size, uploaded_as=address if address != image else None
        )


FORMAT = LabelFormat(
    "Label Studio",
    (".json",),
    lambda source: (
        source.lists("data", "annotations") or source.lists("annotation_id", "annotator")
    ),
    _read,
    one_file_per_image=False,
)
