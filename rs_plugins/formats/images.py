"""Any usual image file as 8-bit RGB."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from rs_plugins.errors import InputError

IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jp2",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
MAX_PIXELS = 2**30
STRETCH_PERCENTILES = (0.1, 99.9)

# Chosen by content, not by suffix. GDAL's other drivers can follow links to other files and hosts.
_DRIVERS = ["BMP", "GIF", "GTiff", "JP2OpenJPEG", "JPEG", "PNG", "PNM", "WEBP"]
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_OPTIONS = {
    # The fast PNG path reads a truncated file without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    # Otherwise each open lists the folder, which is quadratic over a dataset.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
}

# Most training images have no place on the map. catch_warnings would not be safe across threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rs_plugins")


def visible_files(folder: Path) -> list[Path]:
    """Every file at or below ``folder``, less hidden ones and the litter of archivers."""
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        # A link back to a folder already seen would never end.
        fresh = (real := os.path.realpath(parent)) not in visited
        visited.add(real)
        folders[:] = sorted(
            name for name in folders if fresh and not name.startswith((".", "__MACOSX"))
        )
        found += [Path(parent, name) for name in files if fresh and not name.startswith(".")]
    return sorted(found)


def by_name(paths: Iterable[Path]) -> dict[str, Path]:
    """Files by their names less the suffix, which is how DOTA's files refer to images."""
    named: dict[str, Path] = {}
    for path in paths:
        if not named.setdefault(path.stem, path).samefile(path):
            raise InputError(f"{named[path.stem]} and {path} have the same name. Rename one.")
        if len(path.stem.splitlines()) > 1:
            raise InputError(f"{str(path)!r} has a line break in its name. Rename it.")
    return named


def find_images(places: Iterable[Path]) -> dict[str, Path]:
    """The given files and the images below the given folders, by name."""
    paths = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
        found = [place]
        if place.is_dir():
            found = [path for path in visible_files(place) if path.suffix.lower() in IMAGE_SUFFIXES]
        if not found:
            raise InputError(f"{place} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        paths += found
    try:
        return by_name(paths)
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is a link to nothing. Mend or remove it.") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with (
            rasterio.Env(**_OPTIONS),
            DatasetReader(str(path.absolute()), driver=_DRIVERS) as raster,
        ):
            if raster.width * raster.height > MAX_PIXELS:
                raise InputError(
                    f"{path} is {raster.width} x {raster.height}; the limit is "
                    f"{MAX_PIXELS:,} pixels. Split it."
                )
            yield raster
    except RasterioError as error:
        raise InputError(
            f"{path} is not a readable image ({error.__cause__ or error}). Replace or remove it."
        ) from None


def read_image(path: Path) -> np.ndarray:
    """Read ``(H, W, 3)`` 8-bit RGB. Deeper pixels are stretched between two percentiles."""
    with _opened(path) as raster:
        colours = raster.colorinterp
        if colours[0] == ColorInterp.palette:
            palette = np.zeros((1 << 16, 3), np.uint8)
            for index, colour in raster.colormap(1).items():
                palette[index] = colour[:3]
            return palette[raster.read(1)]
        if all(colour in colours for colour in _RGB):
            indexes = [colours.index(colour) + 1 for colour in _RGB]
        else:
            indexes = [1, 2, 3] if raster.count >= 3 else [1]
        bands, nodata = raster.read(indexes), raster.nodata
        bits = int(raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    if bits < 8:
        bands = (bands * (255 / (2**bits - 1))).round().astype(np.uint8)
    elif bands.dtype != np.uint8:
        bands = _stretched(np.abs(bands) if np.iscomplexobj(bands) else bands, nodata)
    return np.stack(list(bands) * (3 // len(bands)), axis=-1)


def _stretched(bands: np.ndarray, nodata: float | None) -> np.ndarray:
    """One range for all bands, which keeps their colours. No-data becomes black."""

    def valid(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values != nodata)

    step = max(1, round((bands[0].size / 4e6) ** 0.5))
    sample = bands[:, ::step, ::step]
    sample = sample[valid(sample)].astype(np.float64)
    result = np.zeros(bands.shape, np.uint8)
    if not sample.size:
        return result
    low, high = np.percentile(sample, STRETCH_PERCENTILES)
    if low == high:
        low, high = sample.min(), sample.max()
    gain = 255 / (high - low) if high > low else 0.0
    for top in range(0, bands.shape[1], 256):
        rows = bands[:, top : top + 256]
        result[:, top : top + 256] = np.where(
            valid(rows), (rows.clip(low, high) - low) * gain + 0.5, 0
        )
    return result
