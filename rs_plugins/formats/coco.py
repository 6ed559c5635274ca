"""COCO's one JSON file for many images, with boxes or outlines."""

import json
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.files import without_image_suffix
from rs_plugins.formats.geometry import quad_round, smallest_rectangle, upright_quads
from rs_plugins.formats.labels import Findings, LabelFile, Scene, class_name, is_flagged
from rs_plugins.formats.text import coordinates, parse_json, shown


def parse_scenes(text: str, path: Path, findings: Findings) -> list[Scene]:
    """A scene for each listed image, not yet paired with its file."""
    content = parse_json(text, path)
    where = "its images and categories"
    try:
        classes = {str(each["id"]): class_name(each["name"]) for each in content["categories"]}
        # This kind of path takes both separators.
        names = {
            str(each["id"]): without_image_suffix(PureWindowsPath(each["file_name"]).name)
            for each in content["images"]
        }
        if not len(content["images"]) == len(names) == len(set(names.values())):
            raise ValueError("two images have the same id or the same name")
        rows: dict[str, list[tuple[np.ndarray, str, bool]]] = {image: [] for image in names}
        for position, each in enumerate(content["annotations"], start=1):
            where = f"annotation {position}"
            image, category = str(each["image_id"]), str(each["category_id"])
            if image not in rows or category not in classes:
                raise ValueError(
                    f"its image {shown(image)} or category {shown(category)} is not listed"
                )
            ignored = any(is_flagged(each.get(key)) for key in ("iscrowd", "ignore", "difficult"))
            if isinstance(each.get("segmentation"), dict):
                findings.note("Objects given as masks, read as their horizontal boxes", path)
            rows[image].append((_quad(each), classes[category], ignored))
    except KeyError as missing:
        raise InputError(
            f"{path}, {where}: {missing} is missing. Export it again as COCO."
        ) from None
    except (ValueError, TypeError, AttributeError) as fault:
        raise InputError(f"{path}, {where}: {fault}.") from None
    return [
        Scene(names[image], None, path, LabelFile.of(*zip(*objects, strict=True)))
        for image, objects in rows.items()
    ]


def _quad(annotation: dict[str, Any]) -> np.ndarray:
    parts = annotation.get("segmentation")
    if isinstance(parts, list) and any(parts):
        parts = parts if isinstance(parts[0], list) else [parts]
        outlines = [coordinates(part) for part in parts if part]
        if any(len(outline) % 2 for outline in outlines):
            raise ValueError("its outline has an odd number of coordinates")
        points = np.concatenate(outlines).reshape(-1, 2)
        if len(points) > 2:
            return quad_round(points) if len(outlines) == 1 else smallest_rectangle(points)
    box = coordinates(annotation["bbox"])
    if len(box) != 4:
        raise ValueError(
            f"its bbox has {len(box)} numbers, and tools disagree on what a fifth means. Give "
            "`x, y, width, height`, and an oriented box as a `segmentation` of four corners"
        )
    x, y, width, height = box
    return upright_quads([x, y, x + width, y + height]).reshape(4, 2)


def write_scenes(
    path: Path, scenes: Sequence[Scene], sizes: Sequence[Sequence[int]], classes: Sequence[str]
) -> None:
    """Each quadrilateral is an outline. A difficult object is a crowd, which COCO ignores."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for scene, (width, height) in zip(scenes, sizes, strict=True):
        images.append(
            dict(id=len(images) + 1, file_name=scene.image_path.name, width=width, height=height)
        )
        objects = scene.objects(classes)
        columns = objects.quads, objects.bounds, objects.areas, objects.labels, objects.difficult
        for quad, (left, top, right, bottom), area, label, flag in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=len(images),
                    category_id=label + 1,
                    bbox=[left, top, right - left, bottom - top],
                    segmentation=[quad],
                    area=area,
                    iscrowd=int(flag),
                )
            )
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(classes)]
    content = dict(info={}, images=images, categories=categories, annotations=annotations)
    path.write_text(json.dumps(content))
