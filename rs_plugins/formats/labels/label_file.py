"""The interface of a label format: the file that its reader takes, and the records it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.text import (
    MAX_JSON_BYTES,
    MAX_TEXT_BYTES,
    number,
    parse_json,
    read_text,
    read_xml,
)
from rs_plugins.formats.labels.record import Labels
from rs_plugins.imagery.exif import ExifFrame

# The mark in our prediction files, which keeps them from being mistaken for labels.
GENERATOR = "rs-plugins predictions"


@dataclass(frozen=True)
class Declared:
    """What a dataset's manifest or class list declares about its YOLO files."""

    names: Mapping[int, str] | None = None
    keypoints: int = 0
    """How many keypoint values follow the box on each line of a pose dataset."""


@dataclass
class LabelFile:
    """A file that may hold labels. It is parsed only once, however many formats examine it."""

    path: Path
    findings: Findings
    displayed_size: Callable[[], Sequence[int]] | None = None
    """Returns the size, after EXIF rotation, of the image that has the file's name."""
    declared: Declared = Declared()
    where: str = ""
    """The part of the file that is being read, for error messages."""

    @cached_property
    def text(self) -> str:
        is_json = self.path.suffix.lower().endswith("json")
        return read_text(self.path, MAX_JSON_BYTES if is_json else MAX_TEXT_BYTES)

    @cached_property
    def json(self) -> Any:
        return parse_json(self.text, self.path)

    @cached_property
    def xml(self) -> Element:
        """The root element, with tags in lower case and without namespaces."""
        root = read_xml(self.path)
        for element in root.iter():
            if not element.tag.islower() or "}" in element.tag:
                element.tag = element.tag.rpartition("}")[2].lower()
        return root

    def numbered(self, noun: str, items: Iterable[Any]) -> Iterator[Any]:
        """Yield the items, setting ``where`` to the position of each, such as "shape 3"."""
        for position, item in enumerate(items, start=1):
            self.where = f"{noun} {position}"
            yield item

    def has(self, *keys: str) -> bool:
        return isinstance(self.json, dict) and all(key in self.json for key in keys)

    def lists(self, *keys: str) -> bool:
        """Whether it is a JSON list of objects with those keys."""
        first = self.json[0] if isinstance(self.json, list) and self.json else None
        return isinstance(first, dict) and all(key in first for key in keys)


class ImageRecord(NamedTuple):
    labels: Labels
    image: str | None = None
    """The image's name or path, as the file gives it."""
    size: tuple[float, float] | None = None
    """The image's width and height, as the file gives them."""
    subset: str = ""
    """The tool's name for the image's split, which is also the name of its folder."""
    uploaded_as: str | None = None
    """The name of the tool's own copy, if it renamed the image."""


def declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    """The size that a file gives for its image, or None if invalid. Some tools write zeros."""
    across, down = number(width) or 0, number(height) or 0
    return (across, down) if 0 < across < 1e9 and 0 < down < 1e9 else None


@dataclass(frozen=True)
class LabelFormat:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]
    read: Callable[[LabelFile], Iterable[ImageRecord]]
    one_file_per_image: bool = True
    """Whether each file labels the one image that has the same stem."""
    unlisted_are_background: bool = False
    """Whether an unlabelled image in a folder of labelled ones is taken to show no objects."""
    applies_exif_rotation: bool = True
    """Whether its tools apply a photo's EXIF rotation, so that labels are in the rotated frame."""
    is_predicted: Callable[[LabelFile], bool] = lambda source: False


def _same_aspect_ratio(declared: tuple[float, float], size: tuple[int, int]) -> bool:
    factors = np.divide(size, declared)
    return bool(abs(factors[0] - factors[1]) <= factors.max() * (0.005 + 1 / min(size)))


def in_stored_pixels(
    entry: ImageRecord, frame: ExifFrame, source: Path, findings: Findings
) -> Labels:
    """Map labels onto the image's stored pixels, undoing any resizing and EXIF rotation.

    The labels are taken to be in the rotated frame, unless the declared size shows otherwise.
    """
    labels, declared = entry.labels, entry.size or frame.displayed_size
    upright = _same_aspect_ratio(declared, frame.displayed_size)
    size = frame.displayed_size if upright else frame.size
    if declared != size and len(labels.objects):
        if not _same_aspect_ratio(declared, size):
            raise InputError(
                f"{source} labels {frame.image.name} at {declared[0]:g} x {declared[1]:g} pixels, "
                f"and it is {size[0]} x {size[1]}. Use the image that was labelled, or correct "
                "the size."
            )
        if (labels.objects.centres > declared).any():
            findings.note("Declared sizes that their own objects exceed, not used", source)
        else:
            findings.note("Images resized since labelling, whose boxes are scaled to fit", source)
            labels = labels.moved(lambda points: points * np.divide(size, declared))
    if upright and frame.orientation != 1:
        findings.note("Photos labelled upright, whose boxes are turned as EXIF says", frame.image)
        labels = labels.moved(frame.stored_points)
    return labels
