"""YOLO's labels: a class number and normalised corners on each line, and names in a YAML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from rs_plugins.errors import InputError
from rs_plugins.formats.geometry import box_corners, quad_round
from rs_plugins.formats.labels import LabelFile, class_name
from rs_plugins.formats.text import coordinates, number, read_text, with_spaces

MAX_YAML_BYTES = 1 << 20
# Corners may lie outside the image, but a value beyond this is in pixels.
_MAX_NORMALISED = 4
_EXPECTED = "Each line must be `class x1 y1 … x4 y4` or `class x y w h`, as shares of the image."


@dataclass(frozen=True)
class Manifest:
    path: Path
    names: dict[int, str]
    places: dict[str, list[Path]]
    """For each split, its image folders and lists of images."""


def read_manifest(path: Path) -> Manifest | None:
    """None for a YAML file that is not a dataset's."""
    text = read_text(path, MAX_YAML_BYTES)
    if "names" not in text:
        return None
    try:
        # This loader gives only text, so a class called `no` keeps its name.
        content = yaml.load(text, yaml.BaseLoader)
        names = content.get("names") if isinstance(content, dict) else None
        if not isinstance(names, list | dict):
            return None
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        classes = {int(index): class_name(name) for index, name in numbered}
    except (yaml.YAMLError, ValueError, RecursionError) as fault:
        raise InputError(f"{path} cannot be read: {' '.join(str(fault).split())[:300]}.") from None

    # `path` is often that of another machine, and Roboflow's entries start one folder too high.
    bases = [
        path.parent,
        *([path.parent / base] if isinstance(base := content.get("path"), str) else []),
    ]
    places: dict[str, list[Path]] = {}
    for split in ("train", "val", "test"):
        entries = content.get(split)
        for entry in entries if isinstance(entries, list) else [entries]:
            if isinstance(entry, str) and entry:
                options = (
                    base / each for base in bases for each in (entry.removeprefix("../"), entry)
                )
                if place := next(filter(_exists, options), None):
                    # One spelling for each file, however the entry reaches it.
                    if place.is_absolute() and place.is_relative_to(path.parent.absolute()):
                        place = path.parent / place.relative_to(path.parent.absolute())
                    places.setdefault(split, []).append(place)
    return Manifest(path, classes, places)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def read_names(path: Path) -> dict[int, str]:
    """A ``classes.txt``, with a name on each line."""
    try:
        return dict(enumerate(map(class_name, filter(str.strip, read_text(path).split("\n")))))
    except ValueError as fault:
        raise InputError(f"{path}: {fault}.") from None


def _rows(text: str) -> list[tuple[int, list[str]]]:
    rows = [
        (line, fields)
        for line, words in enumerate(with_spaces(text).split("\n"), start=1)
        if (fields := words.split())
    ]
    titles = 0
    while titles < min(3, len(rows) - 1) and all(number(word) is None for word in rows[titles][1]):
        titles += 1
    return rows[titles:]


def recognises(text: str, has_manifest: bool) -> bool:
    """By the first object. A DOTA line whose class is a number differs only in its range."""
    rows = _rows(text[:2000])
    values = [number(field) for field in rows[0][1]] if rows else [None]
    return None not in values and (
        has_manifest or all(not abs(value or 0) > _MAX_NORMALISED for value in values[1:])
    )


def parse_labels(
    text: str, path: Path, names: Mapping[int, str] | None, size: Sequence[int]
) -> LabelFile:
    """Oriented boxes, horizontal boxes or outlines. With no ``names``, numbers are the names."""
    quads, classes, scale = [], [], np.array(size)
    for line, fields in _rows(text):
        try:
            if len(fields) < 5 or not len(fields) % 2:
                raise ValueError(f"it has {len(fields)} fields")
            index, *values = coordinates(fields)
            if max(map(abs, values)) > _MAX_NORMALISED:
                raise ValueError(f"{max(values, key=abs):g} is not a share of the image's side")
            if not index.is_integer() or index < 0 or (names and index not in names):
                raise ValueError(f"no class has the number {index:g}")
        except ValueError as fault:
            raise InputError(f"{path}, line {line}: {fault}. {_EXPECTED}") from None
        if len(values) == 4:
            x, y, width, height = values
            quads.append(box_corners(x, y, width, height, 0) * scale)
        else:
            quads.append(quad_round(np.array(values).reshape(-1, 2) * scale))
        classes.append(names[int(index)] if names else str(int(index)))
    return LabelFile.of(quads, classes)


def write_labels(path: Path, quads: np.ndarray, labels: np.ndarray, size: Sequence[int]) -> None:
    shares = (quads / np.tile(size, 4)).tolist()
    lines = (
        f"{label} {' '.join(f'{value:.10g}' for value in row)}\n"
        for label, row in zip(labels.tolist(), shares, strict=True)
    )
    path.write_text("".join(lines), newline="\n")


def write_manifest(path: Path, classes: Sequence[str], splits: Sequence[str]) -> None:
    content = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(classes))}
    path.write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), encoding="utf-8")
