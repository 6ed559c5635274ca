"""COCO's one JSON file for many images, and SODA-A's similar file for each (Cheng et al. 2023)."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rs_plugins.files.text import FormatError, coordinates, excerpt
from rs_plugins.formats.labels import masks
from rs_plugins.formats.labels.label_file import (
    GENERATOR,
    ImageRecord,
    LabelFile,
    LabelFormat,
    declared_size,
)
from rs_plugins.formats.labels.record import LabelBuilder, class_name, is_flagged
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.exif import ExifFrame


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    content, source.where = source.json, "its images and categories"
    classes = {str(each["id"]): class_name(each["name"]) for each in content["categories"]}
    found = {str(each["id"]): LabelBuilder() for each in content["images"]}
    if len(found) < len(content["images"]):
        raise FormatError("two images have the same id")
    for each in source.numbered("annotation", content.get("annotations") or ()):
        image, category = str(each["image_id"]), str(each["category_id"])
        if image not in found or category not in classes:
            raise FormatError(
                f"its image {excerpt(image)} or category {excerpt(category)} is not listed"
            )
        is_ignored = _is_ignored(each)
        source.findings.note(
            "Crowds and ignored objects, read as difficult", source.path, is_ignored
        )
        _add(found[image], classes[category], each, is_ignored)
        found[image].scored(each.get("score"))
    source.where = "its images"
    for each in content["images"]:
        size = declared_size(each.get("width"), each.get("height"))
        yield ImageRecord(found[str(each["id"])].labels(), each["file_name"].strip(), size)


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    return extras if isinstance(extras := annotation.get("attributes"), dict) else {}


def _is_ignored(annotation: dict[str, Any]) -> bool:
    get, extras = annotation.get, _attributes(annotation)
    # CVAT gives everything `occluded`, and sets `iscrowd` only to say that a shape is a mask.
    is_cvat_mask = "occluded" in extras and isinstance(get("segmentation"), dict)
    flags = not is_cvat_mask and get("iscrowd"), get("ignore"), get("difficult")
    return any(map(is_flagged, (*flags, extras.get("difficult"))))


def _add(shapes: LabelBuilder, name: str, annotation: dict[str, Any], ignored: bool) -> None:
    get, extras = annotation.get, _attributes(annotation)
    # CVAT exports a rotated box as a horizontal one with a `rotation` attribute.
    (degrees,) = coordinates([extras.get("rotation") or 0])
    parts = get("segmentation")
    if isinstance(parts, dict) and parts.get("counts"):
        runs = masks.coco_runs(parts["counts"])
        parts = masks.outline_of_runs(runs, int(parts["size"][0]), by_columns=True).ravel().tolist()
    if isinstance(parts, list) and any(parts) and not (degrees and get("bbox")):
        outlines = list(map(coordinates, parts if isinstance(parts[0], list) else [parts]))
        if any(len(outline) % 2 for outline in outlines):
            raise FormatError("its outline has an odd number of coordinates")
        if len(values := [value for outline in outlines for value in outline]) > 4:
            shapes.outline(name, values, ignored)
            return
    box = coordinates(annotation["bbox"])
    if len(box) != 4:
        raise FormatError(
            f"its bbox has {len(box)} numbers, and tools disagree on what a fifth means. Give "
            "`x, y, width, height`, and an oriented box as a `segmentation` of four corners"
        )
    x, y, width, height = box
    shapes.box(name, (x, y, x + width, y + height), ignored, math.radians(degrees))


FORMAT = LabelFormat(
    "COCO",
    (".json",),
    lambda source: source.has("images", "categories"),
    _read,
    one_file_per_image=False,
    is_predicted=lambda source: source.json.get("info") == dict(description=GENERATOR),
)


def write(
    path: Path, images: Sequence[tuple[Path, Objects]], classes: Sequence[str], predicted: bool
) -> None:
    """Images are named from the folder that holds them all. Difficult objects get ``iscrowd``."""
    root = os.path.commonpath([image.absolute().parent for image, _ in images])
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image, stored in images:
        frame, name = ExifFrame(image), image.absolute().relative_to(root).as_posix()
        objects, (width, height) = frame.to_displayed(stored), frame.displayed_size
        listed.append(dict(id=len(listed) + 1, file_name=name, width=width, height=height))
        columns = objects.quads, objects.bounds, objects.areas, objects.labels, objects.difficult
        for quad, (left, top, right, bottom), area, label, flag, score in zip(
            *(column.tolist() for column in (*columns, objects.scores)), strict=True
        ):
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=len(listed),
                    category_id=label + 1,
                    bbox=[left, top, right - left, bottom - top],
                    segmentation=[quad],
                    area=area,
                    iscrowd=int(flag),
                    **(dict(score=score) if predicted else {}),
                )
            )
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(classes)]
    about = dict(description=GENERATOR) if predicted else {}
    content = dict(info=about, images=listed, categories=categories, annotations=annotations)
    path.write_text(json.dumps(content))


_SODA_CLASSES = (
    "airplane", "helicopter", "small-vehicle", "large-vehicle", "ship", "container",
    "storage-tank", "swimming-pool", "windmill", "ignore",
)  # fmt: skip


def _is_soda(source: LabelFile) -> bool:
    if not source.has("annotations") or not isinstance(listed := source.json["annotations"], list):
        return False
    has_poly = any(isinstance(each, dict) and "poly" in each for each in listed[:1])
    return has_poly or (not listed and isinstance(source.json.get("images"), dict))


def _read_soda(source: LabelFile) -> Iterator[ImageRecord]:
    content, shapes = source.json, LabelBuilder()
    named = {each["id"]: class_name(each["name"]) for each in content.get("categories", ())}
    classes = dict(enumerate(_SODA_CLASSES)) | named
    for each in source.numbered("annotation", content["annotations"]):
        if each["category_id"] not in classes:
            raise FormatError(f"its category {excerpt(each['category_id'])} is not listed")
        if (name := classes[each["category_id"]]).lower() == "ignore":
            shapes.hole(coordinates(each["poly"]))
        else:
            shapes.outline(name, coordinates(each["poly"]))
    image = content.get("images") or {}
    image = image[0] if isinstance(image, list) else image
    yield ImageRecord(shapes.labels(), size=declared_size(image.get("width"), image.get("height")))


SODA_A = LabelFormat("SODA-A", (".json",), _is_soda, _read_soda)
