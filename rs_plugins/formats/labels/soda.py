"""SODA-A (Cheng et al. 2023): a JSON file for each image."""

from collections.abc import Iterator

from rs_plugins.files.text import Fault, coordinates, shown
from rs_plugins.formats.labels.record import Collector, class_name
from rs_plugins.formats.labels.source import Entry, Format, Source, declared_size

CLASSES = (
    "airplane", "helicopter", "small-vehicle", "large-vehicle", "ship", "container",
    "storage-tank", "swimming-pool", "windmill", "ignore",
)  # fmt: skip


def _recognises(source: Source) -> bool:
    if not source.has("annotations") or not isinstance(listed := source.json["annotations"], list):
        return False
    has_poly = any(isinstance(each, dict) and "poly" in each for each in listed[:1])
    return has_poly or (not listed and isinstance(source.json.get("images"), dict))


def _read(source: Source) -> Iterator[Entry]:
    content, shapes = source.json, Collector()
    named = {each["id"]: class_name(each["name"]) for each in content.get("categories", ())}
    classes = dict(enumerate(CLASSES)) | named
    for position, each in enumerate(content["annotations"], start=1):
        source.where = f"annotation {position}"
        if each["category_id"] not in classes:
            raise Fault(f"its category {shown(each['category_id'])} is not listed")
        if (name := classes[each["category_id"]]).lower() == "ignore":
            shapes.hole(coordinates(each["poly"]))
        else:
            shapes.outline(name, coordinates(each["poly"]))
    image = content.get("images") or {}
    image = image[0] if isinstance(image, list) else image
    yield Entry(shapes.labels(), size=declared_size(image.get("width"), image.get("height")))


FORMAT = Format("SODA-A", (".json",), _recognises, _read)
