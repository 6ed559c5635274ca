"""LabelMe and X-AnyLabeling: a JSON file for each image."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rs_plugins.files.text import FormatError, coordinates, excerpt
from rs_plugins.formats.labels import masks
from rs_plugins.formats.labels.label_file import (
    GENERATOR,
    ImageRecord,
    LabelFile,
    LabelFormat,
    declared_size,
)
from rs_plugins.formats.labels.record import (
    AREA_CLASSES,
    LabelBuilder,
    class_key,
    class_name,
    is_flagged,
)
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import connected_groups
from rs_plugins.geometry.shapes import smallest_rectangles

_CORNER_KINDS = "polygon rectangle rotation oriented_rectangle quadrilateral point points".split()


def _outline_of(shape: dict[str, Any], kind: str) -> list[float] | None:
    """A point, or points round the shape. None for a line."""
    values = coordinates([value for x, y in shape["points"] for value in (x, y)])
    if kind == "mask" and shape.get("mask"):
        return masks.outline_of_mask(masks.png_mask(shape["mask"]), *values[:2])
    if kind == "circle":
        x, y, radius = *values[:2], math.dist(values[:2], values[2:])
        values = [x - radius, y - radius, x + radius, y + radius]
    if kind in ("rectangle", "mask", "circle") and len(values) == 4:
        return [values[each] for each in (0, 1, 2, 1, 2, 3, 0, 3)]
    if kind not in (*_CORNER_KINDS, "line", "linestrip"):
        raise FormatError(f"the kind of shape {excerpt(kind)} is unknown")
    return values if kind in _CORNER_KINDS else None


def _objects_in(group: list[list[float]]) -> list[list[list[float]]]:
    """A group's outlines by object. Those that lie further apart than they are long are several."""
    if len(group) == 1:
        return [group]
    hulls = shapely.convex_hull([shapely.multipoints(np.reshape(it, (-1, 2))) for it in group])
    lengths = 2 * shapely.minimum_bounding_radius(hulls)
    owners = connected_groups(len(group), *shapely.STRtree(hulls).query(hulls, "dwithin", lengths))
    return [[group[row] for row in np.flatnonzero(owners == each)] for each in np.unique(owners)]


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    content, shapes, objects = source.json, LabelBuilder(), dict[object, tuple[Any, list[Any]]]()
    for row, shape in enumerate(source.numbered("shape", content["shapes"])):
        name, kind = class_name(shape["label"]), str(shape.get("shape_type") or "polygon").lower()
        if not (values := _outline_of(shape, kind)):
            source.findings.leave_out(
                "Lines and empty shapes, which enclose no object", source.path
            )
        elif name == "__ignore__":  # LabelMe's own name for a region that is not labelled.
            shapes.hole(values)
        elif kind == "points":
            objects |= {
                (row, at): (shape, [values[at : at + 2]]) for at in range(0, len(values), 2)
            }
        else:
            # Outlines of one label and group are the visible parts of one object.
            is_part = kind in ("polygon", "mask") and shape.get("group_id") is not None
            is_part = is_part and class_key(name) not in AREA_CLASSES
            key = (name, str(shape["group_id"])) if is_part else row
            objects.setdefault(key, (shape, []))[1].append(values)
    for shape, parts in ((it, own) for it, group in objects.values() for own in _objects_in(group)):
        source.where = f"a shape labelled {excerpt(shape['label'])}"
        source.findings.note("Groups of outlines, read as one object", source.path, len(parts) > 1)
        flag = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
        outline = [value for part in parts for value in part]
        shapes.outline(class_name(shape["label"]), outline, is_flagged(flag))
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
    path: Path,
    image: str,
    size: Sequence[int],
    objects: Objects,
    classes: Sequence[str],
    rotatable: bool,
    flags: dict[str, bool] | None = None,
) -> None:
    """Write one image's detections. ``image`` is its path, relative to the file's folder.

    ``rotatable`` boxes are X-AnyLabeling's own kind of shape, which LabelMe does not open.
    """
    kind, outlines = "polygon", objects.points
    if objects.are_points:
        kind, outlines = "point", outlines[:, :1]
    elif rotatable and len(objects):
        kind, outlines = "rotation", smallest_rectangles(objects.quads.tolist())
    shapes: list[dict[str, Any]] = []
    for corners, label, score in zip(
        outlines.tolist(), objects.labels, objects.scores.tolist(), strict=True
    ):
        shape = dict(label=classes[label], points=corners, group_id=None, shape_type=kind)
        if kind == "rotation":
            (x1, y1), (x2, y2) = corners[:2]
            shape["direction"] = math.atan2(y2 - y1, x2 - x1) % math.tau
        shapes.append(dict(shape, flags={}, score=score))
    about = dict(imagePath=image, imageData=None, imageWidth=size[0], imageHeight=size[1])
    header = dict(version="5.4.1", generator=GENERATOR, flags=flags or {})
    path.write_text(json.dumps({**header, "shapes": shapes, **about}))
