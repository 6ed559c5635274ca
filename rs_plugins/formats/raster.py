"""Any usual image file as 8-bit RGB, a window at a time."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from rs_plugins.errors import InputError

MAX_SIDE = 500_000
MAX_WHOLE_PIXELS = 2**30
STRETCH_PERCENTILES = (0.1, 99.9)
PLAIN_BANDS = "RGB or grey"

# Chosen by content, not by suffix. GDAL's other drivers can follow links to other files and hosts.
_DRIVERS = ["BMP", "GIF", "GTiff", "JP2OpenJPEG", "JPEG", "PNG", "PNM", "WEBP"]
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_OPTIONS = {
    # The fast PNG path reads a truncated file without complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    # The default grows with the machine's memory. This holds a row of tiles of a wide PNG.
    "GDAL_CACHEMAX": 512 << 20,
}
_SAMPLE_PIXELS = 4e6
_STRIP_PIXELS = 1 << 23

# Most training images have no place on the map. catch_warnings would not be safe across threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rs_plugins|rasterio")

Window = Sequence[int]
"""Left, top, right, bottom."""


def resized(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To ``(width, height)``. Down to a half, bilinear sampling skips no pixel, and is quicker."""
    if tuple(size) == pixels.shape[1::-1]:
        return pixels
    import cv2  # Here, so that `check` and `score` run without it.

    skips = 4 * size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if skips else cv2.INTER_LINEAR)


def zoomed_size(window: Window, zoom: float) -> tuple[int, int]:
    left, top, right, bottom = window
    return max(1, round((right - left) * zoom)), max(1, round((bottom - top) * zoom))


class Pixels:
    """A scene that gives ``(H, W, 3)`` 8-bit RGB for any window."""

    width: int
    height: int
    has_no_data = False
    """Whether parts of it may be no-data, which read as black."""

    @property
    def whole(self) -> Window:
        return 0, 0, self.width, self.height

    def read(self, window: Window | None = None, zoom: float = 1.0) -> np.ndarray:
        """A large window is read in strips, so memory follows the size of the result."""
        return self._in_strips(self._read, window or self.whole, zoom)

    def read_validity(self, window: Window, zoom: float = 1.0) -> np.ndarray:
        """``(H, W)``: the share of each pixel that is not no-data."""
        return self._in_strips(self._read_valid, window, zoom) / np.float32(255)

    def _in_strips(
        self, read: Callable[[Window], np.ndarray], window: Window, zoom: float
    ) -> np.ndarray:
        left, top, right, bottom = window
        width, height = zoomed_size(window, zoom)
        strips = min(height, bottom - top, (right - left) * (bottom - top) // _STRIP_PIXELS + 1)
        if strips == 1:
            return resized(read(window), (width, height))
        parts = []
        rows = np.linspace(0, height, strips + 1).round().astype(int).tolist()
        for first, last in itertools.pairwise(rows):
            start, end = (top + round(row * (bottom - top) / height) for row in (first, last))
            strip = read((left, min(start, end - 1), right, end))
            parts.append(resized(strip, (width, last - first)))
        return np.concatenate(parts)

    def _read(self, window: Window) -> np.ndarray:
        raise NotImplementedError

    def _read_valid(self, window: Window) -> np.ndarray:
        return np.full(zoomed_size(window, 1)[::-1], 255, np.uint8)


class ArrayPixels(Pixels):
    def __init__(self, image: np.ndarray) -> None:
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(
                f"An image array must be (H, W, 3) uint8 RGB, not {image.shape} {image.dtype}."
            )
        self.image, (self.height, self.width) = image, image.shape[:2]

    def _read(self, window: Window) -> np.ndarray:
        return self.image[window[1] : window[3], window[0] : window[2]]


class Raster(Pixels):
    """An open image file. Pixels deeper than 8 bits get one stretch for the whole scene."""

    def __init__(self, file: Any, path: Path, bands: Sequence[int] | None) -> None:
        self.file, self.path, self.width, self.height = file, path, file.width, file.height
        if max(self.width, self.height) > MAX_SIDE:
            raise InputError(
                f"{path} is {self.width} x {self.height}; the limit is {MAX_SIDE:,} pixels a side. "
                "Split it."
            )
        colours = file.colorinterp
        count = file.count - (ColorInterp.alpha in colours)
        marked = all(colour in colours for colour in _RGB)
        if bands:
            self.bands = list(bands)
            if len(bands) not in (1, 3) or not 1 <= min(bands) <= max(bands) <= file.count:
                raise InputError(
                    f"{path} has the bands 1 to {file.count}, so {self.bands} cannot be read. "
                    "Choose one or three of them with --bands."
                )
        elif marked:
            self.bands = [colours.index(colour) + 1 for colour in _RGB]
        else:
            self.bands = [1, 2, 3] if count >= 3 else [1]
        plain = not bands and (marked or count in (1, 3, 4))
        self.band_layout = PLAIN_BANDS if plain else f"{file.count} bands"
        """Two scenes with the same layout can be taken to mean the same by each band."""

        flags = file.mask_flag_enums[self.bands[0] - 1]
        # A fourth band that is chosen is data, though GDAL calls it alpha.
        alpha_is_data = any(colours[band - 1] == ColorInterp.alpha for band in self.bands)
        self._masked = MaskFlags.per_dataset in flags and not alpha_is_data
        self._deep = file.dtypes[0] != "uint8" and colours[0] != ColorInterp.palette
        self.has_no_data = self._masked or file.nodata is not None or "float" in file.dtypes[0]

    @property
    def is_tiled(self) -> bool:
        """Whether a window costs only its own area."""
        return self.file.driver == "GTiff" and max(self.file.block_shapes[0]) <= 1024 < self.width

    @cached_property
    def levels(self) -> tuple[float, float]:
        """The values that become black and white. One pair for all bands keeps their colours."""
        if not self._deep:
            return 0, 2 ** int(self.file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)) - 1
        zoom = min(1, (_SAMPLE_PIXELS / self.width / self.height) ** 0.5)
        values, valid = self._values(out_shape=zoomed_size(self.whole, zoom)[::-1])
        sample = values[valid].astype(np.float64)
        if not sample.size:
            return 0, 0
        low, high = np.percentile(sample, STRETCH_PERCENTILES).tolist()
        return (low, high) if low < high else (float(sample.min()), float(sample.max()))

    @cached_property
    def _colour_table(self) -> np.ndarray | None:
        if self.file.colorinterp[0] != ColorInterp.palette:
            return None
        table = np.zeros((1 << 16, 3), np.uint8)
        for index, colour in self.file.colormap(1).items():
            table[index] = colour[:3]
        return table

    def _values(self, **where: Any) -> tuple[np.ndarray, np.ndarray]:
        values = self.file.read(self.bands, **where)
        valid = np.broadcast_to(True, values.shape)
        if self.has_no_data:
            valid = np.isfinite(values)
            if self.file.nodata is not None:
                differs = values != self.file.nodata
                # In 8 bits, one band at the no-data value is an ordinary colour.
                valid &= differs if self._deep else differs.any(axis=0)
            if self._masked:
                valid &= self.file.read_masks(self.bands[0], **where) > 0
        return np.abs(values) if np.iscomplexobj(values) else values, valid

    def _read_valid(self, window: Window) -> np.ndarray:
        left, top, right, bottom = window
        _, valid = self._values(window=((top, bottom), (left, right)))
        return np.multiply(valid.any(axis=0), 255, dtype=np.uint8, casting="unsafe")

    def _read(self, window: Window) -> np.ndarray:
        left, top, right, bottom = window
        values, valid = self._values(window=((top, bottom), (left, right)))
        if self._colour_table is not None:
            return self._colour_table[values[0]] * valid[0, ..., None]
        low, high = self.levels
        if self._deep or high != 255:
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            values = values.clip(low, high) - low
            values *= 255 / (high - low) if high > low else 0
            values = np.where(valid, values + 0.5, 0).astype(np.uint8)
        elif self.has_no_data:
            values *= valid
        return np.stack(list(values) * (3 // len(values)), axis=-1)


@contextmanager
def open_file(path: Path, sidecars: bool = False) -> Iterator[Any]:
    """rasterio's dataset. Sidecars can name other files, so pixels are never read with them."""
    # Otherwise each open lists the folder, which is quadratic over a dataset.
    listing = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if sidecars else "EMPTY_DIR"}
    try:
        with (
            rasterio.Env(**_OPTIONS, **listing),
            DatasetReader(str(path.absolute()), driver=_DRIVERS) as file,
        ):
            yield file
    except RasterioError as error:
        raise InputError(
            f"{path} is not a readable image ({error.__cause__ or error}). Replace or remove it."
        ) from None


@contextmanager
def open_raster(path: Path, bands: Sequence[int] | None = None) -> Iterator[Raster]:
    """``bands`` are those to read as red, green and blue, or one as grey, counted from 1."""
    with open_file(path) as file:
        yield Raster(file, path, bands)


def image_size(path: Path) -> tuple[int, int]:
    with open_file(path) as file:
        return file.width, file.height


def read_image(path: Path) -> np.ndarray:
    """The whole image."""
    with open_raster(path) as raster:
        if raster.width * raster.height > MAX_WHOLE_PIXELS:
            raise InputError(
                f"{path} is {raster.width} x {raster.height}; the limit is "
                f"{MAX_WHOLE_PIXELS:,} pixels for reading it whole."
            )
        return raster.read()
