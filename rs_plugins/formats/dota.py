"""DOTA's text files: labels in, Task 1 detections out."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.outputs import safe_file_name

MAX_LABEL_BYTES = 256 << 20
MAX_COORDINATE = 1e9
DETECTION_FILES = "Task1_*.txt"

_EXPECTED = "Each line must be `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, with difficult 0, 1 or 2."
_HEADER = re.compile(r"([A-Za-z][A-Za-z _-]*):(.*)")
_EMPTY_FIELD = re.compile(r"[,;]\s*[,;]")
_SEPARATORS = str.maketrans(',;"', "   ")


@dataclass(frozen=True)
class LabelFile:
    objects: Objects
    classes: tuple[str, ...]
    """The names that ``objects.labels`` index, in order of first use."""
    ground_resolution: float | None
    """Metres a pixel, where the header gives it."""


def read_labels(path: Path) -> LabelFile:
    """Read one image's labels. Any line that is not a header, a blank or an object is an error."""
    quads: list[list[float]] = []
    labels, flags, line_numbers = [], [], []
    classes: dict[str, int] = {}
    resolution = None
    for number, line in enumerate(_read_text(path).split("\n"), start=1):
        fields = line.translate(_SEPARATORS).split()
        if not fields:
            continue
        if not quads and len(fields) < 9 and (header := _HEADER.fullmatch(" ".join(fields))):
            if header[1].strip().lower() == "gsd":
                metres = _number(
                    header[2].strip().replace(" ", ".")
                )  # A decimal comma is a space by now.
                resolution = metres if metres and 0 < metres < math.inf else None
            continue
        try:
            if _EMPTY_FIELD.search(line.rstrip(",; \t")):
                raise ValueError("one of its fields is empty")
            quad, name, flag = _parse_object(fields)
        except ValueError as fault:
            raise InputError(f"{path}, line {number}: {fault}. {_EXPECTED}") from None
        quads.append(quad)
        labels.append(classes.setdefault(name, len(classes)))
        flags.append(flag)
        line_numbers.append(number)

    names = tuple(classes)
    if any(flag is not None for flag in flags):
        # Where other lines end in a flag, `ship yes` is a bad flag, not a class of two words.
        for label, flag, number in zip(labels, flags, line_numbers, strict=True):
            if flag is None and " " in names[label]:
                raise InputError(
                    f"{path}, line {number}: {names[label]!r} has no difficult flag. {_EXPECTED}"
                )
    return LabelFile(Objects.of(quads, labels, difficult=list(map(bool, flags))), names, resolution)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise InputError(f"{path}: a label file may hold {MAX_LABEL_BYTES >> 20} MB at most.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _parse_object(fields: list[str]) -> tuple[list[float], str, float | None]:
    if len(fields) < 9:
        raise ValueError(f"it has {len(fields)} fields, and needs 9 or 10")
    quad = []
    for field in fields[:8]:
        value = _number(field)
        if value is None or not abs(value) <= MAX_COORDINATE:
            raise ValueError(f"{field[:40]!r} is not a coordinate")
        quad.append(value)
    words = fields[8:]
    flag = _number(words[-1]) if len(words) > 1 else None
    if flag is not None:
        if flag not in (0, 1, 2):
            raise ValueError(f"{words[-1][:40]!r} is not a difficult flag")
        words.pop()
    if _number(words[0]) is not None and not (len(words) == 1 and words[0].isdigit()):
        raise ValueError(f"the number {words[0][:40]} stands where the class should")
    name = " ".join(words)
    if re.search(r"[\x00-\x1f]", name):
        raise ValueError(f"the class {name[:40]!r} holds a control character")
    return quad, name, flag


def write_detections(
    folder: Path, detections: Mapping[str, Objects], classes: Sequence[str]
) -> None:
    """Write ``Task1_<class>.txt`` for every class, from each image's name and objects."""
    everything = Objects.joined(list(detections.values()))
    names = np.repeat(
        np.array(list(detections), object), [len(each) for each in detections.values()]
    )
    for label, class_name in enumerate(classes):
        rows = everything.labels == label
        found = zip(
            names[rows],
            everything.scores[rows].tolist(),
            everything.quads[rows].tolist(),
            strict=True,
        )
        with (folder / f"Task1_{safe_file_name(class_name)}.txt").open(
            "w", encoding="utf-8", newline="\n"
        ) as file:
            # Nine digits keep float32 scores apart, and so keep their order.
            file.writelines(
                f"{name} {score:.9g} {' '.join(f'{value:.2f}' for value in quad)}\n"
                for name, score, quad in found
            )
