"""CreateML's JSON: a list of images, with each box by its centre."""

from collections.abc import Iterator

from rs_plugins.files.text import coordinates
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import LabelBuilder, class_name


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    for image in source.numbered("image", source.json):
        shapes = LabelBuilder()
        for each in image["annotation" if "annotation" in image else "annotations"]:
            box = coordinates([each["coordinates"][key] for key in ("x", "y", "width", "height")])
            shapes.centred_box(class_name(each["label"]), box)
        yield ImageRecord(shapes.labels(), (image.get("imagefilename") or image["image"]).strip())


FORMAT = LabelFormat(
    "CreateML",
    (".json",),
    lambda source: any(
        source.lists(name, boxes)
        for name in ("image", "imagefilename")
        for boxes in ("annotations", "annotation")
    ),
    _read,
    one_file_per_image=False,
)
