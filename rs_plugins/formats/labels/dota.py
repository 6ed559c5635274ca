"""DOTA's label files, class lists and tile names."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.text import (
    MAX_COORDINATE,
    FormatError,
    coordinates,
    excerpt,
    fields_by_line,
    number,
    with_spaces,
)
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import Labels, class_name

_V1 = (
    "plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle",
    "large-vehicle", "ship", "tennis-court", "basketball-court", "storage-tank",
    "soccer-ball-field", "roundabout", "harbor", "swimming-pool", "helicopter",
)  # fmt: skip
CLASSES = {
    "dota-v1.0": _V1,
    "dota-v1.5": (*_V1, "container-crane"),
    "dota-v2.0": (*_V1, "container-crane", "airport", "helipad"),
}

_EXPECTED = "Each line must be `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, with difficult 0, 1 or 2."
_HEADER = re.compile(r"([A-Za-z][A-Za-z _-]*):(.*)")
_EMPTY_FIELD = re.compile(r"[,;][ \t]*[,;][ \t]*[^,; \t\n]")
_TILE_NAME = re.compile(r"(.+?)__(\d{1,9}(?:\.\d{1,20})?)__(\d{1,9})___(\d{1,9})")
# A tile name's second field is a scale in DOTA's devkit, and a window size in MMRotate.
_LARGEST_SCALE = 16


class TileName(NamedTuple):
    """A point of the tile is at ``(point + (left, top)) / scale`` in the scene."""

    scene: str
    left: int = 0
    top: int = 0
    scale: float = 1.0


def tile_of(name: str) -> TileName:
    """Parse a tile's name from DOTA's or MMRotate's splitter. Any other name is a whole scene's."""
    if not (parts := _TILE_NAME.fullmatch(name)) or not float(parts[2]):
        return TileName(name)
    scale = float(parts[2]) if float(parts[2]) <= _LARGEST_SCALE else 1.0
    return TileName(parts[1], int(parts[3]), int(parts[4]), scale)


def parse_labels(text: str, path: Path) -> Labels:
    """One image's labels. Any line that is not a header, a blank or an object is an error."""

    def fault(line: int, cause: object) -> InputError:
        return InputError(f"{path}, line {line}: {cause}. {_EXPECTED}")

    spaced = with_spaces(text)
    rows = fields_by_line(spaced, 8)
    resolution = _take_headers(rows)
    if spaced is not text and (empty := _EMPTY_FIELD.search(text)):
        raise fault(text.count("\n", 0, empty.start()) + 1, "one of its fields is empty")

    # Lines end in only a few different classes and flags, so each ending is parsed once.
    endings: dict[str, tuple[str, float | None]] = {}
    values: list[float] = []
    for line, fields in rows.items():
        try:
            if len(fields) < 9:
                raise FormatError(f"it has {len(fields)} fields, and needs 9 or 10")
            try:
                values += map(float, fields[:8])
            except ValueError:
                coordinates(fields[:8])
            if fields[8] not in endings:
                endings[fields[8]] = _class_and_flag(fields[8].split())
        except FormatError as cause:
            raise fault(line, cause) from None

    quads = np.array(values)
    if not (fine := np.abs(quads) <= MAX_COORDINATE).all():
        row, column = divmod(int(fine.argmin()), 8)
        line = list(rows)[row]
        raise fault(line, f"{excerpt(rows[line][column])} is not a coordinate")
    if any(flag is not None for _, flag in endings.values()):
        # Where other lines end in a flag, `ship yes` is a bad flag, not a class of two words.
        for ending, (name, flag) in endings.items():
            if flag is None and " " in name:
                line = next(line for line, fields in rows.items() if fields[8] == ending)
                raise fault(line, f"{name!r} has no difficult flag")
    parsed = [endings[fields[8]] for fields in rows.values()]
    names, flags = [name for name, _ in parsed], [bool(flag) for _, flag in parsed]
    return Labels.of(quads, names, flags, resolution)


def _take_headers(rows: dict[int, list[str]]) -> float | None:
    """Remove the rows above the first object, and return the ``gsd`` among them."""
    resolution = None
    for line in list(rows):
        joined = " ".join(rows[line])
        header = _HEADER.fullmatch(joined)
        # A title, or a spreadsheet's row of column names.
        if not header and any(number(word) is not None for word in joined.split()):
            break
        if header and header[1].strip().lower() == "gsd":
            # `with_spaces` has turned any decimal comma into a space.
            metres = number(header[2].strip().replace(" ", "."))
            resolution = metres if metres and 0 < metres < math.inf else None
        elif not header and (line > 3 or (len(rows) == 1 and "x1" not in joined.lower())):
            break
        del rows[line]
    return resolution


def _class_and_flag(words: list[str]) -> tuple[str, float | None]:
    flag = number(words[-1]) if len(words) > 1 else None
    if flag is not None:
        if flag not in (0, 1, 2):
            raise FormatError(f"{excerpt(words[-1])} is not a difficult flag")
        words.pop()
    if number(words[0]) is not None and not (len(words) == 1 and words[0].isdigit()):
        raise FormatError(f"the number {words[0][:40]} stands where the class should")
    return class_name(" ".join(words)), flag


def _read(source: LabelFile) -> list[ImageRecord]:
    """A dataset's list of classes may spell with a space what these files spell with a hyphen."""
    labels = parse_labels(source.text, source.path)
    listed = [each for each in (source.declared.names or {}).values() if " " in each]
    spelt = tuple(
        next((it for it in listed if it.replace(" ", "-") == name), name) for name in labels.classes
    )
    return [ImageRecord(replace(labels, classes=spelt))]


# It accepts any text file that is not YOLO's, since its errors best explain a malformed line.
FORMAT = LabelFormat(
    "DOTA",
    (".txt",),
    lambda source: True,
    _read,
    unlisted_are_background=True,
    applies_exif_rotation=False,
)


def write_labels(path: Path, labels: Labels) -> None:
    """As MMRotate's reader needs them: with no header, and with a hyphen for a space in a class."""
    for name in labels.classes:
        if with_spaces(name) != name or (number(name) is not None and not name.isdigit()):
            raise InputError(
                f"DOTA's format cannot hold the class {name!r}, which has a separator or is a "
                "fraction. Rename it, or convert to another format."
            )
    quads, flags = labels.objects.quads.tolist(), labels.objects.difficult.tolist()
    lines = (
        f"{' '.join(f'{value:.10g}' for value in quad)} {name.replace(' ', '-')} {flag:d}\n"
        for quad, name, flag in zip(quads, labels.names, flags, strict=True)
    )
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


_FOLDERS = ("", "labelTxt", "labelTxt-v1.0", "labelTxt-v1.5", "labelTxt-v2.0", "meta")


def noted_resolution(image: Path) -> float | None:
    """An image's metres per pixel, from the ``gsd:`` line of its label or meta file."""
    parents = image.absolute().parents
    for depth, folder in enumerate(parents[:3]):
        # Further up, only an `images` folder shows that a label file of this name is the image's.
        if depth and not parents[depth - 1].name.lower().startswith("images"):
            continue
        for labels in _FOLDERS:
            path = folder / labels / f"{image.stem}.txt"
            if path.is_file():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    if metres := _take_headers(fields_by_line(with_spaces(file.read(4096)), 8)):
                        return metres
    return None
