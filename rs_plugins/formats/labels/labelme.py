"""LabelMe and X-AnyLabeling: a JSON file for each image."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from rs_plugins.files.text import FormatError, coordinates, excerpt
from rs_plugins.formats.labels.label_file import (
    GENERATOR,
    ImageRecord,
    LabelFile,
    LabelFormat,
    declared_size,
)
from rs_plugins.formats.labels.record import LabelBuilder, class_name, is_flagged
from rs_plugins.geometry.objects import Objects


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    content, shapes = source.json, LabelBuilder()
    for shape in source.numbered("shape", content["shapes"]):
        name, kind = class_name(shape["label"]), str(shape.get("shape_type") or "polygon").lower()
        values = coordinates([value for x, y in shape["points"] for value in (x, y)])
        flag = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
        difficult = is_flagged(flag)
        if kind in ("rectangle", "mask") and len(values) == 4:
            shapes.box(name, values, difficult)
        elif kind == "circle":
            x, y, radius = *values[:2], math.dist(values[:2], values[2:])
            shapes.box(name, (x - radius, y - radius, x + radius, y + radius), difficult)
        elif kind == "points":
            for point in zip(values[::2], values[1::2], strict=True):
                shapes.outline(name, point, difficult)
        elif kind in ("line", "linestrip"):
            source.findings.leave_out("Lines, which enclose no object", source.path)
        elif kind in ("polygon", "rectangle", "rotation", "oriented_rectangle", "point"):
            shapes.outline(name, values, difficult)
        else:
            raise FormatError(f"the kind of shape {excerpt(kind)} is unknown")
        shapes.scored(shape.get("score"))
    size = declared_size(content.get("imageWidth"), content.get("imageHeight"))
    yield ImageRecord(shapes.labels(), str(content.get("imagePath") or "") or None, size)


FORMAT = LabelFormat(
    "LabelMe or X-AnyLabeling",
    (".json",),
    lambda source: source.has("shapes"),
    _read,
    is_predicted=lambda source: source.json.get("generator") == GENERATOR,
)


def write_predictions(
    path: Path, image: str, size: Sequence[int], objects: Objects, classes: Sequence[str]
) -> None:
    """Write one image's detections. ``image`` is its path, relative to the file's folder."""
    columns = objects.points, objects.labels, objects.scores
    objects_are_points = objects.are_points
    shapes = [
        dict(
            label=classes[label],
            points=corners[:1] if objects_are_points else corners,
            group_id=None,
            shape_type="point" if objects_are_points else "polygon",
            flags={},
            score=score,
        )
        for corners, label, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    about = dict(imagePath=image, imageData=None, imageWidth=size[0], imageHeight=size[1])
    header = dict(version="5.4.1", generator=GENERATOR, flags={})
    path.write_text(json.dumps({**header, "shapes": shapes, **about}))
