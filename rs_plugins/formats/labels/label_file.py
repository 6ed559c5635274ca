"""What a format's module is given, and what it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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

# What our results carry, so that they are never taken for labels.
GENERATOR = "rs-plugins predictions"


@dataclass(frozen=True)
class Declared:
    """What the dataset says of its YOLO files."""

    names: Mapping[int, str] | None = None
    keypoints: int = 0
    """The numbers that follow a pose's box."""


@dataclass
class LabelFile:
    """A file, parsed at most once however many formats look at it."""

    path: Path
    findings: Findings
    shown_size: Callable[[], Sequence[int]] | None = None
    """Of the image of the file's own name, as a viewer shows it."""
    declared: Declared = Declared()
    where: str = ""
    """The part being read, for a message."""

    @cached_property
    def text(self) -> str:
        is_json = self.path.suffix.lower().endswith("json")
        return read_text(self.path, MAX_JSON_BYTES if is_json else MAX_TEXT_BYTES)

    @cached_property
    def json(self) -> Any:
        return parse_json(self.text, self.path)

    @cached_property
    def xml(self) -> Element:
        """With tags in lower case, and no namespaces."""
        root = read_xml(self.path)
        for element in root.iter():
            if not element.tag.islower() or "}" in element.tag:
                element.tag = element.tag.rpartition("}")[2].lower()
        return root

    def has(self, *keys: str) -> bool:
        return isinstance(self.json, dict) and all(key in self.json for key in keys)

    def lists(self, *keys: str) -> bool:
        """Whether it is a JSON list of objects with those keys."""
        first = self.json[0] if isinstance(self.json, list) and self.json else None
        return isinstance(first, dict) and all(key in first for key in keys)


class ImageRecord(NamedTuple):
    labels: Labels
    image: str | None = None
    """As the file names it."""
    size: tuple[float, float] | None = None
    """That which the file declares for the image."""


def declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Some tools write zeros."""
    across, down = number(width) or 0, number(height) or 0
    return (across, down) if 0 < across < 1e9 and 0 < down < 1e9 else None


@dataclass(frozen=True)
class LabelFormat:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]
    read: Callable[[LabelFile], Iterable[ImageRecord]]
    by_own_name: bool = True
    """Whether a file labels the image of its own name."""
    silence_is_background: bool = False
    """Whether an image that it leaves out, beside ones that it labels, shows no objects."""
    turned_by_exif: bool = True
    """Whether its tools show a photo upright."""
    is_predicted: Callable[[LabelFile], bool] = lambda source: False


def _same_shape(declared: tuple[float, float], size: tuple[int, int]) -> bool:
    factors = np.divide(size, declared)
    return bool(abs(factors[0] - factors[1]) <= factors.max() * (0.005 + 1 / min(size)))


def placed(entry: ImageRecord, frame: ExifFrame, source: Path, findings: Findings) -> Labels:
    """For a format whose tools show photos upright, unless the declared size shows otherwise."""
    labels, declared = entry.labels, entry.size or frame.shown
    upright = _same_shape(declared, frame.shown)
    size = frame.shown if upright else frame.size
    if declared != size and len(labels.objects):
        if not _same_shape(declared, size):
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
