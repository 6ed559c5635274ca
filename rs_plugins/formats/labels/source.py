"""What a format's module is given, and what it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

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

# What our results carry, so that they are never taken for labels.
GENERATOR = "rs-plugins predictions"


@dataclass(frozen=True)
class Declared:
    """What the dataset says of its YOLO files."""

    names: Mapping[int, str] | None = None
    keypoints: int = 0
    """The numbers that follow a pose's box."""


@dataclass
class Source:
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


class Entry(NamedTuple):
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
class Format:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Source], bool]
    read: Callable[[Source], Iterable[Entry]]
    by_own_name: bool = True
    """Whether a file labels the image of its own name."""
    silence_is_background: bool = False
    """Whether an image that it leaves out, beside ones that it labels, shows no objects."""
    turned_by_exif: bool = True
    """Whether its tools show a photo upright."""
    is_predicted: Callable[[Source], bool] = lambda source: False
