"""YOLO's labels: on each line, a class number and coordinates normalised by the image's size."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.text import FormatError, coordinates, fields_by_line, number, with_spaces
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import LabelBuilder
from rs_plugins.geometry.objects import Objects

SCORES = "scores"
"""The folder, beside `labels`, whose files hold a score for each line of our predictions."""
# Corners may lie outside the image, but a value beyond this must be in pixels.
_MAX_NORMALISED = 4
# Ultralytics drops an image if a corner lies 0.01 of its side outside it.
_MAX_OVERHANG = 0.009
_EXPECTED = "Each line must be `class x1 y1 … x4 y4` or `class x y w h`, as shares of the image"


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Each line's number and fields, without blank lines and title lines."""
    rows = list(fields_by_line(with_spaces(text)).items())
    titles = 0
    while titles < min(3, len(rows) - 1) and all(number(word) is None for word in rows[titles][1]):
        titles += 1
    return rows[titles:]


def _recognises(source: LabelFile) -> bool:
    """Judge by the first object. Only its range tells it from a DOTA line with a numeric class."""
    rows = _rows(source.text.lstrip()[:2000])
    values = [number(field) for field in rows[0][1]] if rows else [None]
    normalised = values[1:5] if source.declared.keypoints else values[1:]
    in_range = all(not abs(value or 0) > _MAX_NORMALISED for value in normalised)
    return None not in values and (in_range or (bool(source.declared.names) and len(values) != 10))


def _is_pose(values: list[float]) -> bool:
    """Whether the values are a box and then keypoints, each with a visibility of 0, 1 or 2."""
    flags = values[6::3]
    return len(values) > 6 and len(values) % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    """Oriented boxes, horizontal boxes, outlines, or the boxes of poses."""
    if source.displayed_size is None:
        raise InputError(
            f"{source.path} is in YOLO's format, which needs the image for its size. "
            "Name the folder that holds both."
        )
    (width, height), names, shapes = source.displayed_size(), source.declared.names, LabelBuilder()
    if names is None:
        source.findings.note("YOLO files whose classes no YAML or names file gives", source.path)
    for line, fields in _rows(source.text):
        source.where = f"line {line}"
        index, *values = coordinates(fields)
        if len(values) == 4 + source.declared.keypoints or _is_pose(values):
            values = values[:4]
        if len(values) < 4 or len(values) % 2 or (source.declared.keypoints and len(values) > 4):
            raise FormatError(f"it has {len(fields)} fields. {_EXPECTED}")
        if max(values) > _MAX_NORMALISED or min(values) < -_MAX_NORMALISED:
            raise FormatError(
                f"{max(values, key=abs):g} is not a share of the image's side. {_EXPECTED}"
            )
        if not index.is_integer() or index < 0 or (names and index not in names):
            raise FormatError(f"no class has the number {index:g}")
        name = names[int(index)] if names else str(int(index))
        values[::2] = [value * width for value in values[::2]]
        values[1::2] = [value * height for value in values[1::2]]
        if len(values) == 4:
            shapes.centred_box(name, values)
        else:
            shapes.outline(name, values)
    yield ImageRecord(shapes.labels(), size=(width, height))


FORMAT = LabelFormat("YOLO", (".txt",), _recognises, _read, unlisted_are_background=True)


def write(path: Path, objects: Objects, size: Sequence[int]) -> int:
    """Returns how many boxes were cut to the image, which Ultralytics would otherwise refuse."""
    normalised = objects.quads / np.tile(size, 4)
    is_cut = (np.abs(normalised - 0.5) > 0.5 + _MAX_OVERHANG).any(axis=1)
    normalised[is_cut] = normalised[is_cut].clip(0, 1)
    lines = (
        f"{label} {' '.join(f'{value:.10g}' for value in row)}\n"
        for label, row in zip(objects.labels.tolist(), normalised.tolist(), strict=True)
    )
    path.write_text("".join(lines), newline="\n")
    return int(is_cut.sum())
