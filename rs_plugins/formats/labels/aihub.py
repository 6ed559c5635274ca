"""AI Hub's satellite sets: GeoJSON for each image, whose geometry is only the image's footprint."""

from collections.abc import Iterator

from rs_plugins.files.text import coordinates
from rs_plugins.formats.labels.record import Collector, class_name
from rs_plugins.formats.labels.source import Entry, Format, Source


def _read(source: Source) -> Iterator[Entry]:
    shapes, image = Collector(), None
    for position, feature in enumerate(source.json["features"], start=1):
        source.where, about = f"feature {position}", feature["properties"]
        image = about.get("image_id")
        if about["object_imcoords"] == "EMPTY":
            source.findings.note("Features that are no objects, left out", source.path)
        else:
            corners = coordinates(about["object_imcoords"].split(","))
            shapes.outline(class_name(about["type_name"]), corners)
    yield Entry(shapes.labels(), image if isinstance(image, str) else None)


FORMAT = Format(
    "AI Hub",
    (".json", ".geojson"),
    lambda source: '"object_imcoords"' in source.text,
    _read,
    turned_by_exif=False,
)
