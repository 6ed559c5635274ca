"""HRSC2016 (Liu et al. 2017): an XML file for each image."""

from collections.abc import Iterator

from rs_plugins.formats.labels import voc
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat, declared_size
from rs_plugins.formats.labels.record import LabelBuilder, is_flagged


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    shapes, root = LabelBuilder(), source.xml
    for position, element in enumerate(root.iter("hrsc_object"), start=1):
        source.where = f"object {position}"
        box = voc.numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
        # Its 31 kinds of ship are one class in the benchmark, as in MMRotate.
        voc.add_turned(shapes, "ship", box, is_flagged(element.findtext("difficult")))
    size = declared_size(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))
    yield ImageRecord(shapes.labels(), size=size)


FORMAT = LabelFormat(
    "HRSC2016",
    (".xml",),
    lambda source: source.xml.tag == "hrsc_image",
    _read,
    silence_is_background=True,
)
