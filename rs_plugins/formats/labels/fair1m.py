"""FAIR1M (Sun et al. 2022): an XML file for each image."""

from collections.abc import Iterator

from rs_plugins.files.text import coordinates
from rs_plugins.formats.labels import voc
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import LabelBuilder, class_name


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    shapes = LabelBuilder()
    for position, element in enumerate(source.xml.iter("object"), start=1):
        source.where = f"object {position}"
        values = ",".join(point.text or "" for point in element.iter("point")).split(",")
        shapes.outline(class_name(element.findtext("possibleresult/name")), coordinates(values))
    yield voc.entry(source.xml, shapes)


FORMAT = LabelFormat(
    "FAIR1M",
    (".xml",),
    lambda source: source.xml.find("objects/object/possibleresult") is not None,
    _read,
    silence_is_background=True,
)
