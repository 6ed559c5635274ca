"""SODA-A (Cheng et al. 2023): a JSON file for each image."""

from collections.abc import Iterator

from rs_plugins.files.text import FormatError, coordinates, excerpt
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import LabelBuilder, class_name

CLASSES = (
    "airplane", "helicopter", "small-vehicle", "large-vehicle", "ship", "container",
    "storage-tank", "swimming-pool", "windmill", "ignore",
)  # fmt: skip


def _recognises(source: LabelFile) -> bool:
    if not source.has("annotations") or not isinstance(listed := source.json["annotations"], list):
        return False
    has_poly = any(isinstance(each, dict) and "poly" in each for each in listed[:1])
    return has_poly or (not listed and isinstance(source.json.get("images"), dict))


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    content, shapes = source.json, LabelBuilder()
    named = {each["id"]: class_name(each["name"]) for each in content.get("categories", ())}
    classes = dict(enumerate(CLASSES)) | named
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


FORMAT = LabelFormat("SODA-A", (".json",), _recognises, _read)
