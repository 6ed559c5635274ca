"""HRSC2016 (Liu et al. 2017): an XML file for each image."""

from collections.abc import Iterator

from rs_plugins.formats.labels import voc
from rs_plugins.formats.labels.record import Collector, is_flagged
from rs_plugins.formats.labels.source import Entry, Format, Source, declared_size


def _read(source: Source) -> Iterator[Entry]:
    shapes, root = Collector(), source.xml
    for position, element in enumerate(root.iter("hrsc_object"), start=1):
        source.where = f"object {position}"
        box = voc.numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
        # Its 31 kinds of ship are one class in the benchmark, as in MMRotate.
        voc.add_turned(shapes, "ship", box, is_flagged(element.findtext("difficult")))
    size = declared_size(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))
    yield Entry(shapes.labels(), size=size)


FORMAT = Format(
    "HRSC2016",
    (".xml",),
    lambda source: source.xml.tag == "hrsc_image",
    _read,
    silence_is_background=True,
)
