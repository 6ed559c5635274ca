"""Counts and density maps on disk."""

import csv
import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.errors import RasterioIOError

from rs_plugins.formats.drawing import with_texts
from rs_plugins.formats.georeference import Georeference
from rs_plugins.formats.layers import as_text
from rs_plugins.formats.raster import Pixels, resized, zoomed_size

MAX_HEAT_MAP_SIDE = 2048


def write_counts(
    path: Path,
    keys: Sequence[str],
    rows: Iterable[tuple[Sequence[str], np.ndarray]],
    classes: Sequence[str],
) -> None:
    """A line for each class of each row."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([*keys, "class", "count"])
        for names, counts in rows:
            table.writerows(
                [*map(as_text, (*names, name)), f"{round(count, 4):.12g}"]
                for name, count in zip(classes, counts.tolist(), strict=True)
            )


@contextmanager
def density_geotiff(
    path: Path, place: Georeference, cell: float, shape: Sequence[int], classes: Sequence[str]
) -> Iterator[Callable[[int, int, np.ndarray], None]]:
    """Gives a function that writes a piece at a row and column. Each class is a band."""
    transform = rasterio.Affine(*(place.matrix * (cell, cell, 1)).ravel())
    layout = dict(tiled=True, interleave="band", compress="deflate", bigtiff="IF_SAFER")
    sums: list[float] = []
    with rasterio.open(
        path,
        "w",
        "GTiff",
        shape[1],
        shape[0],
        len(classes),
        place.crs,
        transform,
        "float32",
        **layout,
    ) as file:
        file.descriptions = tuple(classes)

        def write(row: int, column: int, density: np.ndarray) -> None:
            _, rows, columns = density.shape
            file.write(density, window=((row, row + rows), (column, column + columns)))
            sums.append(density.sum(dtype=float))

        yield write
    # GDAL does not report a disk that filled while it closed the file.
    if not np.isclose(_stored_sum(path), sum(sums), rtol=1e-9):
        raise OSError(errno.ENOSPC, f"{path.name} was cut short.")


def _stored_sum(path: Path) -> float:
    try:
        with rasterio.open(path) as file:
            return sum(file.read(window=each).sum(dtype=float) for _, each in file.block_windows())
    except RasterioIOError:
        return np.nan


class HeatMap:
    """All classes together, over the scene, at a size that can be looked at."""

    def __init__(self, scene: Pixels, cell: float, shape: Sequence[int]) -> None:
        self.scene, self.zoom = scene, min(1, MAX_HEAT_MAP_SIDE / max(scene.width, scene.height))
        # Cells too small to see are added up.
        self.block = max(1, round(4 / (cell * self.zoom)))
        self.side = cell * self.block * self.zoom
        self.sums = np.zeros([-(-cells // self.block) for cells in shape], np.float32)

    def add(self, row: int, column: int, density: np.ndarray) -> None:
        total = density.sum(axis=0)
        rows, columns = np.nonzero(total)
        np.add.at(
            self.sums,
            ((rows + row) // self.block, (columns + column) // self.block),
            total[rows, columns],
        )

    def picture(self, counts: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        width, height = zoomed_size(self.scene.whole, self.zoom)
        smooth = cv2.GaussianBlur(self.sums, (0, 0), 0.7)
        heat = resized(
            smooth, [int(np.ceil(cells * self.side)) + 1 for cells in smooth.shape[::-1]]
        )[:height, :width]
        # The floor keeps an empty scene's noise from glowing.
        heat = (heat / max(heat.max(), 0.02)) ** 0.7
        colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        opacity = (3 * heat).clip(max=0.85)[..., None]
        image = (0.8 * self.scene.read(zoom=self.zoom) * (1 - opacity) + colours * opacity).astype(
            np.uint8
        )
        lines = [
            f"{name}: {count:.1f}"
            for name, count in zip(classes, counts, strict=True)
            if count >= 0.5
        ]
        return with_texts(image, [(None, line, (255, 255, 255)) for line in lines])
