"""AI Hub's satellite sets: GeoJSON for each image, whose geometry is only the image's footprint."""

from collections.abc import Iterator

from rs_plugins.files.text import coordinates
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import LabelBuilder, class_name


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    shapes, image = LabelBuilder(), None
    for position, feature in enumerate(source.json["features"], start=1):
        source.where, about = f"feature {position}", feature["properties"]
        image = about.get("image_id")
        if about["object_imcoords"] == "EMPTY":
            source.findings.leave_out("Features that are no objects", source.path)
        else:
            corners = coordinates(about["object_imcoords"].split(","))
            shapes.outline(class_name(about["type_name"]), corners)
    yield ImageRecord(shapes.labels(), image if isinstance(image, str) else None)


FORMAT = LabelFormat(
    "AI Hub",
    (".json", ".geojson"),
    lambda source: '"object_imcoords"' in source.text,
    _read,
    turned_by_exif=False,
)
