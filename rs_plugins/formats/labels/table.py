"""The label formats. The first that recognises a file reads it."""

from rs_plugins.errors import InputError
from rs_plugins.files.text import FormatError
from rs_plugins.formats.labels import (
    coco,
    createml,
    csv_labels,
    cvat,
    dota,
    label_studio,
    labelme,
    layers,
    mat,
    voc,
    xview,
    yolo,
)
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat

FORMATS = (
    yolo.FORMAT,
    dota.FORMAT,
    cvat.FORMAT,
    voc.HRSC,
    voc.FAIR1M,
    voc.FORMAT,
    xview.FORMAT,
    xview.AI_HUB,
    layers.FORMAT,
    labelme.FORMAT,
    coco.SODA_A,
    coco.FORMAT,
    label_studio.FORMAT,
    createml.FORMAT,
    csv_labels.BOXES,
    csv_labels.POINTS,
    mat.FORMAT,
)
SUFFIXES = frozenset(suffix for each in FORMATS for suffix in each.suffixes)
KNOWN = f"The formats that we read are: {'; '.join(each.name for each in FORMATS)}."


def format_of(source: LabelFile) -> LabelFormat | None:
    candidates = (each for each in FORMATS if source.path.suffix.lower() in each.suffixes)
    return next((each for each in candidates if each.recognises(source)), None)


def unknown(source: LabelFile) -> InputError:
    return InputError(f"{source.path} is in no label format that we know. {KNOWN}")


def read(kind: LabelFormat, source: LabelFile) -> list[ImageRecord]:
    """Read a file. Any failure becomes an ``InputError`` that names the file and the position."""
    try:
        return list(kind.read(source))
    except InputError:
        raise
    except FormatError as fault:
        cause = str(fault)
    except KeyError as missing:
        cause = f"{str(missing)[:40]} is missing. Export it again"
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError):
        cause = f"it is not laid out as {kind.name} is. Export it again"
    raise InputError(f"{', '.join(filter(None, (str(source.path), source.where)))}: {cause}.")
