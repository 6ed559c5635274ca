"""The detections of many images, and DOTA's Task 1 and Task 2 files that hold them."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import orjson

from rs_plugins.errors import InputError
from rs_plugins.files.listing import without_image_suffix
from rs_plugins.files.outputs import safe_file_name
from rs_plugins.files.text import MAX_COORDINATE, excerpt, number, read_text, with_spaces
from rs_plugins.formats.labels.record import matching_name
from rs_plugins.geometry.objects import Objects, part_indices
from rs_plugins.geometry.shapes import upright_quads

MAX_DETECTION_BYTES = 2 << 30
TASK_FILE = re.compile(r"task([12])_(.+)\.txt", re.IGNORECASE)
LINES = {1: "image score x1 y1 x2 y2 x3 y3 x4 y4", 2: "image score xmin ymin xmax ymax"}
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Detections:
    objects: Objects
    classes: list[str]
    images: list[str]
    image_of: np.ndarray
    """Each object's index into ``images``."""

    @classmethod
    def of(cls, by_image: Mapping[str, Objects], classes: Sequence[str]) -> "Detections":
        parts = list(by_image.values())
        return cls(Objects.joined(parts), list(classes), list(by_image), part_indices(parts))

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return replace(self, objects=self.objects[rows], image_of=self.image_of[rows])

    def by_image(self) -> dict[str, Objects]:
        parts = self.objects.grouped(self.image_of, len(self.images))
        return dict(zip(self.images, parts, strict=True))

    def renamed(self, names: Sequence[str]) -> "Detections":
        """Give each image a new name. Images that get the same name are merged."""
        images = sorted(dict.fromkeys(names))
        index_of = {name: index for index, name in enumerate(images)}
        new_index = np.array([index_of[name] for name in names], np.int64)
        return replace(self, images=images, image_of=new_index[self.image_of])

    def in_classes(self, known: Sequence[str]) -> "Detections":
        """Renumber the labels: ``known`` first, matched by ``class_key``, then other classes."""
        classes = list(known)
        for name in self.classes:
            if matching_name(classes, name) not in classes:
                classes.append(name)
        own = [matching_name(classes, name) for name in self.classes]
        return replace(self, objects=self.objects.relabelled(own, classes), classes=classes)


def task_files(folder: Path) -> dict[int, dict[str, Path]]:
    """The detection files in a folder, by task and class."""
    found: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.glob("*")):
        if parts := TASK_FILE.fullmatch(path.name):
            first = found.setdefault(int(parts[1]), {}).setdefault(unquote(parts[2]), path)
            if first != path:
                raise InputError(f"{first} and {path} hold the same class. Remove one.")
    return found


def read_detections(files: Mapping[str, Path], task: int) -> Detections:
    """Read one file for each class. Extensions are removed from the image names."""
    images: dict[str, int] = {}
    parts, image_of = [], []
    for label, path in enumerate(files.values()):
        names, table = parse_task_file(read_text(path, MAX_DETECTION_BYTES), path, task)
        # An image's rows are usually consecutive, so its name is looked up once for each run.
        column = np.array(names, object)
        starts = np.flatnonzero(np.append(len(names) > 0, column[1:] != column[:-1]))
        indices = [images.setdefault(name, len(images)) for name in column[starts].tolist()]
        image_of.append(np.repeat(np.array(indices, int), np.diff(starts, append=len(names))))
        quads = table[:, 1:] if task == 1 else upright_quads(table[:, 1:])
        parts.append(Objects.of(quads, label, table[:, 0]))
    found = Detections(Objects.joined(parts), list(files), list(images), np.concatenate(image_of))
    return found.renamed(list(map(_name_in, images))).in_classes([])


def _name_in(field: str) -> str:
    if field.startswith('"') and field.endswith('"'):
        with contextlib.suppress(orjson.JSONDecodeError):
            return without_image_suffix(orjson.loads(field))
    return without_image_suffix(field.strip())


def _field_for(name: str) -> str:
    """An image's name as a field of a line, quoted if it would not otherwise be read back."""
    field = name if without_image_suffix(name) == name else f"{name}.tif"
    with contextlib.suppress(InputError):
        rows = parse_task_file(f"{field} 0.5{' 0' * 8}\n", "", 1)[0]
        if list(map(_name_in, rows)) == [name] and field.isprintable():
            return field
    return orjson.dumps(field).decode()


def parse_task_file(text: str, source: object, task: int) -> tuple[list[str], np.ndarray]:
    line = LINES[task]
    return parse_table(text, source, len(line.split()) - 1, f"Each line must be `{line}`.")


def parse_table(
    text: str, source: object, columns: int, expected: str, named: bool = True
) -> tuple[list[str], np.ndarray]:
    """Parse lines of ``columns`` numbers. If ``named``, a name comes first, and may hold spaces."""
    lines = _table_lines(text, columns, named)
    if not any(map(str.strip, lines)):
        return [], np.empty((0, columns))
    with contextlib.suppress(ValueError):
        layout = [*[("name", object)] * named, ("numbers", np.float64, columns)]
        rows = np.loadtxt(lines, layout, comments=None, ndmin=1)
        if np.abs(rows["numbers"]).max() <= MAX_COORDINATE:
            return rows["name"].tolist() if named else [], rows["numbers"]

    # The fast path failed: a name holds a space, or a line is malformed.
    names: list[str] = []
    table = np.empty((len(lines), columns))
    for index, line in enumerate(lines):
        if line.strip(" \t,;"):
            where = f"{source}, line {index + 1}"
            fields = _fields(line, columns, named, where, expected)
            for column, word in enumerate(fields[named:]):
                if (value := number(word)) is None or not abs(value) <= MAX_COORDINATE:
                    raise InputError(f"{where}: {excerpt(word)} is not a finite number. {expected}")
                table[len(names), column] = value
            names.append(fields[0])
    return names, table[: len(names)]


def _table_lines(text: str, columns: int, named: bool) -> list[str]:
    """Split into lines, with separators turned into spaces and title rows made blank."""
    lines = text.split("\n")
    # Separators are read as spaces, unless the last line shows that they belong to names.
    last = next((line for line in reversed(lines) if with_spaces(line).strip()), "")
    name, *numbers = ["", *last.split()] if not named else last.rsplit(None, columns) or [""]
    if len(numbers) < columns or None in map(number, numbers) or name[-1:] in (",", ";"):
        lines = [_spaced(line) for line in lines] if named else with_spaces(text).split("\n")
    filled = (index for index, line in enumerate(lines) if line.strip())
    first = list(itertools.islice(filled, 4))
    for index in first[:3]:
        has_numbers = any(number(word) is not None for word in with_spaces(lines[index]).split())
        if has_numbers or (index == first[-1] and "score" not in lines[index].lower()):
            break
        lines[index] = ""
    return lines


def _spaced(line: str) -> str:
    """Turn separators into spaces, except within a quoted name."""
    quoted = re.match(r'\s*("[^"]*")(.*)', line)
    return f"{quoted[1]} {with_spaces(quoted[2])}" if quoted else with_spaces(line)


def _fields(line: str, columns: int, named: bool, where: str, expected: str) -> list[str]:
    fields = line.rsplit(None, columns)
    words = line.split()
    # `flight 2024 06` may be an image's name. `P1 0.9` is not: there are too many columns.
    surplus = [word for word in words[1:-columns] if number(word) is not None]
    is_score = len(fields) > 1 and 0 <= (number(fields[1]) or 0) <= 1
    too_many = surplus and (not is_score or any(0 < (number(word) or 0) < 1 for word in surplus))
    if len(fields) != columns + named or (too_many and not fields[0].endswith('"')):
        raise InputError(f"{where}: it has {len(words)} fields, not {columns + named}. {expected}")
    return fields


def task_file_name(class_name: str, task: int = 1) -> str:
    return f"Task{task}_{safe_file_name(class_name)}.txt"


def task_file_text(found: Detections, label: int, task: int = 1) -> str:
    """Scores are written in full: rounding would change their order, and so the AP."""
    rows = np.flatnonzero(found.objects.labels == label)
    images = np.array(list(map(_field_for, found.images)), object)
    parts: list[str] = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        batch = found[rows[start : start + _ROWS_AT_ONCE]]
        corners = batch.objects.quads if task == 1 else batch.objects.bounds
        numbers = _number_rows(np.column_stack([batch.objects.scores, corners.round(6)]))
        parts += map(" ".join, zip(images[batch.image_of].tolist(), numbers, strict=True))
    return "\n".join([*parts, ""])


def _number_rows(table: np.ndarray) -> list[str]:
    """Format each row with the shortest exact digits. orjson is ten times as fast as Python."""
    listed = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)
    return listed[2:-2].decode().replace(",", " ").split("] [")


def write_detections(folder: Path, found: Detections, task: int = 1) -> list[str]:
    """Write a file for every class, and return their names."""
    names = [task_file_name(name, task) for name in found.classes]
    for label, name in enumerate(names):
        text = task_file_text(found, label, task)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return names
