"""Counts and density maps on disk."""

import csv
import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioIOError

from rs_plugins.formats.results.layers import as_text, write_layer
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.finding import PICTURE_MARK
from rs_plugins.imagery.georeference import Georeference


def write_counts(
    path: Path,
    keys: Sequence[str],
    rows: Iterable[tuple[Sequence[str], np.ndarray]],
    classes: Sequence[str],
    **columns: Sequence[float],
) -> None:
    """A line for each class of each row. Further ``columns`` have a value for each row."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([*keys, "class", "count", *columns])
        for row, (names, counts) in enumerate(rows):
            further = [each[row] for each in columns.values()]
            table.writerows(
                [*map(as_text, (*names, name)), f"{round(count, 4):.12g}", *further]
                for name, count in zip(classes, counts.tolist(), strict=True)
            )


def write_points(path: Path, objects: Objects, classes: Sequence[str]) -> None:
    """Each object's centre, in pixels."""
    columns = objects.centres.round(2), objects.labels, objects.scores
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["x", "y", "class", "score"])
        table.writerows(
            [x, y, as_text(classes[label]), score]
            for (x, y), label, score in zip(*(each.tolist() for each in columns), strict=True)
        )


def write_zones(
    path: Path,
    shapes: np.ndarray,
    ours: Sequence[tuple[str, Any]],
    theirs: Mapping[str, list[Any]],
    crs: str,
) -> None:
    """Our fields and then the user's. A name that is taken gets an underscore."""
    fields, taken = dict[str, Any](), {"fid", "geom"}
    for name, values in (*ours, *theirs.items()):
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        fields[name] = values
    write_layer(path, "zones", shapes, fields, crs)


@contextmanager
def density_geotiff(
    path: Path, place: Georeference, cell: np.ndarray, shape: Sequence[int], classes: Sequence[str]
) -> Iterator[Callable[[int, int, np.ndarray], None]]:
    """Gives a function that writes a piece at a row and column. Each class is a band."""
    transform = rasterio.Affine(*(place.matrix * (*cell, 1)).ravel())
    layout = dict(tiled=True, interleave="band", compress="deflate", bigtiff="IF_SAFER")
    layout |= dict(sparse_ok=True, crs=place.crs, transform=transform, dtype="float32")
    sums: list[tuple[Any, float]] = []
    with rasterio.open(path, "w", "GTiff", shape[1], shape[0], len(classes), **layout) as file:
        file.update_tags(TIFFTAG_SOFTWARE=PICTURE_MARK)
        file.descriptions = tuple(classes)

        def write(row: int, column: int, density: np.ndarray) -> None:
            _, rows, columns = density.shape
            window = (row, row + rows), (column, column + columns)
            if density.any():
                file.write(density, window=window)
                sums.append((window, density.sum(dtype=float)))

        yield write
    # GDAL does not report a disk that filled while it closed the file.
    if not _holds(path, sums):
        raise OSError(errno.ENOSPC, f"{path.name} was cut short.")


def _holds(path: Path, sums: Sequence[tuple[Any, float]]) -> bool:
    try:
        with rasterio.open(path) as file:
            stored = (file.read(window=window).sum(dtype=float) for window, _ in sums)
            return np.allclose(list(stored), [total for _, total in sums], rtol=1e-9)
    except RasterioIOError:
        return False
