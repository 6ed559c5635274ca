"""Labels that are only points: RSOC's and ShanghaiTech's .mat files, and CSV."""

import csv
import io
import re
from pathlib import Path, PureWindowsPath

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.files import without_image_suffix
from rs_plugins.formats.labels import LabelFile, class_name
from rs_plugins.formats.text import check_size, coordinates, number, read_text

DEFAULT_CLASS = "object"
_COLUMNS = dict(
    image=("image", "image_id", "image_name", "file", "filename", "file_name"),
    x=("x", "cx", "col", "column"),
    y=("y", "cy", "row"),
    label=("class", "class_name", "label", "category"),
)
_SEPARATORS = "\t;, "
_THOUSANDS = re.compile(r"[1-9]\d?,\d{3}")
_EXPECTED = "The columns are x and y in pixels, and optionally class and image."


def _as_labels(points: list[list[float]] | np.ndarray, names: list[str]) -> LabelFile:
    """A point is an outline whose four corners are one."""
    return LabelFile.of(np.tile(np.reshape(points, (-1, 2)), 4), names)


def read_mat(path: Path) -> LabelFile:
    from scipy.io import loadmat  # Slow to import, and seldom needed.

    check_size(path)
    try:
        content = loadmat(path, variable_names=("center", "image_info"))
        points = content["center"] if "center" in content else content["image_info"][0, 0][0, 0][0]
        points = np.asarray(points[0, 0] if points.dtype == object else points, np.float64)
        if points.size and points.shape[1:] != (2,):
            raise ValueError(f"its points have the shape {points.shape}")
        coordinates(points.ravel().tolist())
    except Exception as fault:  # A damaged file can fail in any way inside scipy.
        raise InputError(
            f"{path} cannot be read ({fault}). It must be a MATLAB 5 to 7 file with x, y rows in "
            "`center` or `image_info`."
        ) from None
    return _as_labels(points, [DEFAULT_CLASS] * (points.size // 2))


def _split(text: str, separator: str, path: Path) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [
            (reader.line_num, [cell.strip() for cell in row])
            for row in reader
            if "".join(row).strip()
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def _rows(text: str, path: Path) -> tuple[dict[str, int] | None, list[tuple[int, list[str]]]]:
    """The columns that a header names, if there is one, and the rows below it."""
    for separator in _SEPARATORS:
        for index, (_, row) in enumerate(_split(text[:4096], separator, path)[:4]):
            names = [cell.lower() for cell in row]
            columns = {
                key: names.index(name)
                for key, known in _COLUMNS.items()
                for name in known[::-1]
                if name in names
            }
            if "x" in columns and "y" in columns:
                return columns | dict(last=len(row) - 1), _split(text, separator, path)[index + 1 :]
    first = text.strip().partition("\n")[0]
    return None, _split(text, next((mark for mark in _SEPARATORS if mark in first), " "), path)


def _point(row: list[str], columns: dict[str, int]) -> tuple[list[float], str]:
    needed = max(index for key, index in columns.items() if key != "last")
    if len(row) <= needed or any(row[columns.get("last", needed) + 1 :]):
        raise ValueError(f"it has {len(row)} fields")
    cells = [row[columns[axis]] for axis in "xy"]
    if unclear := next(filter(_THOUSANDS.fullmatch, cells), None):
        raise ValueError(f"the comma in {unclear} may mark thousands or decimals")
    # Any other comma that is still in a field is a decimal one.
    point = coordinates([cell.replace(",", ".") for cell in cells])
    return point, class_name(row[columns["label"]]) if "label" in columns else DEFAULT_CLASS


def _by_image(
    rows: list[tuple[int, list[str]]], columns: dict[str, int], path: Path
) -> dict[str, LabelFile]:
    found: dict[str, tuple[list[list[float]], list[str]]] = {}
    for line, row in rows:
        try:
            point, name = _point(row, columns)
        except ValueError as fault:
            raise InputError(f"{path}, line {line}: {fault}. {_EXPECTED}") from None
        points, names = found.setdefault(
            row[columns["image"]] if "image" in columns else "", ([], [])
        )
        points.append(point)
        names.append(name)
    labels = {
        without_image_suffix(PureWindowsPath(image).name): _as_labels(*each)
        for image, each in found.items()
    }
    if len(labels) < len(found):
        raise InputError(
            f"{path} names one image in two ways, or two images alike. Use one name each."
        )
    return labels


def read_csv(path: Path) -> LabelFile:
    """One image's points. With no header, the columns are x, y and perhaps a class."""
    columns, rows = _rows(read_text(path), path)
    if columns is None:
        first = rows[0][1] if rows else []
        if len(first) > 3 or (len(first) == 3 and number(first[2]) is not None):
            raise InputError(
                f"{path} needs a header, since its numbers may mean several things. {_EXPECTED}"
            )
        columns = dict(x=0, y=1, label=2) if len(first) == 3 else dict(x=0, y=1)
    columns.pop("image", None)
    return _by_image(rows, columns, path).get("", LabelFile.of())


def read_csv_of_many(path: Path) -> dict[str, LabelFile]:
    """By image name. Empty for a table that has no image, x and y columns."""
    columns, rows = _rows(read_text(path), path)
    return _by_image(rows, columns, path) if columns and "image" in columns else {}
