"""An image's numbers as they are stored: a file, a user's open dataset, or an array."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.imagery.bands import BandLayout, band_name
from rs_plugins.imagery.opening import CACHE_BYTES, beside, has_own_mask, open_file, reading

MAX_SIDE = 500_000
# A scene too large to sample whole is sampled by a grid of patches.
_WHOLE_SAMPLE, _PATCHES, _PATCH_SIDE = 1 << 22, 12, 48

Window = Sequence[int]
"""Left, top, right, bottom."""


class Raster:
    name: object
    width: int
    height: int
    dtype: np.dtype
    layout: BandLayout
    no_data: Sequence[float | None]
    has_mask = False
    palette: np.ndarray | None = None
    bits = 8
    """The bits that an 8-bit type really uses, as in a 1-bit TIFF."""

    def values(self, bands: Sequence[int], window: Window) -> np.ndarray:
        """``(C, H, W)``"""
        raise NotImplementedError

    def mask(self, window: Window) -> np.ndarray:
        raise NotImplementedError

    @property
    def whole(self) -> Window:
        return 0, 0, self.width, self.height

    @property
    def is_deep(self) -> bool:
        return self.dtype != np.uint8 and self.palette is None

    @cached_property
    def sample_windows(self) -> list[Window]:
        if self.width * self.height <= _WHOLE_SAMPLE:
            return [self.whole]
        across, down = (
            np.unique(np.linspace(0, max(0, side - _PATCH_SIDE), _PATCHES).astype(int)).tolist()
            for side in (self.width, self.height)
        )
        return [
            (x, y, min(x + _PATCH_SIDE, self.width), min(y + _PATCH_SIDE, self.height))
            for y in down
            for x in across
        ]


class ArrayRaster(Raster):
    """An array with its bands first or last. The shorter of those two axes is the bands."""

    name = "The array"

    def __init__(self, image: np.ndarray) -> None:
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "uif":
            raise InputError(
                f"An image array must be (H, W, bands), (bands, H, W) or (H, W) numbers, not "
                f"{image.shape} {image.dtype}."
            )
        self.has_mask, self._hidden = np.ma.is_masked(image), np.ma.getmask(image)
        self._array, self.dtype = self._bands_first(np.ma.getdata(image)), image.dtype
        count, self.height, self.width = self._array.shape
        self.layout = BandLayout(self.name, (None,) * count, (None,) * count)
        self.no_data = [None] * count

    @staticmethod
    def _bands_first(image: np.ndarray) -> np.ndarray:
        if image.ndim == 2:
            return image[None]
        last = image.shape[2] == 3 or image.shape[2] <= image.shape[0]
        return image.transpose(2, 0, 1) if last else image

    def values(self, bands: Sequence[int], window: Window) -> np.ndarray:
        left, top, right, bottom = window
        return self._array[:, top:bottom, left:right][np.subtract(bands, 1)]

    def mask(self, window: Window) -> np.ndarray:
        left, top, right, bottom = window
        hidden = self._bands_first(np.asarray(self._hidden))[:, top:bottom, left:right]
        return ~np.logical_and.reduce(hidden)


Read = Callable[[Window], np.ndarray]


class StripCache:
    """Decoded rows in temporary files, so that a row of tiles decodes each of them once."""

    ROWS, MAX_FILES = 64, 300

    def __init__(self, read: Read, width: int, height: int) -> None:
        self._read, self.width, self.height = read, width, height
        self._strips: dict[int, Callable[[], np.ndarray]] = {}
        self._left = 0

    def _strip(self, top: int) -> np.ndarray:
        if top not in self._strips:
            if len(self._strips) >= self.MAX_FILES:
                del self._strips[next(iter(self._strips))]
            values = self._read((0, top, self.width, min(top + self.ROWS, self.height)))
            file = tempfile.TemporaryFile()  # noqa: SIM115
            # Mapped afresh for each read, so that the strips do not stay in this process's memory.
            opener = partial(np.memmap, file, values.dtype, "r", 0, values.shape)
            weakref.finalize(opener, file.close)
            file.write(np.ascontiguousarray(values).data)
            file.flush()
            self._strips[top] = opener
        return self._strips[top]()

    def read(self, window: Window) -> np.ndarray:
        left, top, right, bottom = map(int, window)
        if left < self._left:
            # A new row of tiles has begun, so the rows above it are done with.
            self._strips = {at: it for at, it in self._strips.items() if at + self.ROWS > top}
        self._left, starts = left, range(top - top % self.ROWS, bottom, self.ROWS)
        parts = (self._strip(at)[:, max(top - at, 0) : bottom - at, left:right] for at in starts)
        return np.concatenate([np.array(each) for each in parts], axis=1)


class GdalRaster(Raster):
    """``metadata`` is the same file opened with its ``.aux.xml``. ``side_mask`` is its ``.msk``."""

    def __init__(
        self, file: Any, path: Path | None, metadata: Any = None, side_mask: Any = None
    ) -> None:
        self.strips: dict[object, StripCache] = {}
        self.file, self.path, self.name = file, path, path or file.name
        self.width, self.height, self._side_mask = file.width, file.height, side_mask
        if max(self.width, self.height) > MAX_SIDE:
            raise InputError(
                f"{self.name} is {self.width} x {self.height}; the limit is {MAX_SIDE:,} pixels a "
                "side. Split it."
            )
        if not file.count or len(set(file.dtypes)) > 1:
            raise InputError(
                f"{self.name} holds several images, or bands of several types. Write the one to "
                "use to a GeoTIFF, with gdal_translate."
            )
        if side_mask and side_mask.shape != file.shape:
            raise InputError(f"The .msk file of {self.name} is of another size. Remove it.")
        metadata = metadata or file
        self.dtype = np.dtype("float32" if "complex" in file.dtypes[0] else file.dtypes[0])
        tags = tuple(colour.name for colour in metadata.colorinterp)
        self.layout = BandLayout(self.name, tuple(map(band_name, metadata.descriptions)), tags)
        self.no_data = metadata.nodatavals
        with self._reading():
            self.has_mask = bool(side_mask) or has_own_mask(file)
        self.bits = min(8, int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)))
        if tags[0] == "palette":
            self.palette = np.zeros((1 << 16, 4), np.uint8)
            for index, colour in metadata.colormap(1).items():
                self.palette[index] = colour

    def _reading(self) -> Any:
        # A user's own dataset is read under the user's own settings.
        return reading(self.name, self.file.driver == "VRT") if self.path else nullcontext()

    @property
    def is_tiled(self) -> bool:
        """Whether reading a window decodes little more than that window."""
        return self.file.driver == "GTiff" and max(self.file.block_shapes[0]) <= 1024 < self.width

    def values(self, bands: Sequence[int], window: Window) -> np.ndarray:
        def read(part: Window) -> np.ndarray:
            with self._reading():
                values = self.file.read(list(bands), window=_ranges(part))
            return np.abs(values) if np.iscomplexobj(values) else values

        return self._through_strips(tuple(bands), read, window)

    def mask(self, window: Window) -> np.ndarray:
        def read(part: Window) -> np.ndarray:
            with self._reading():
                if self._side_mask:
                    return self._side_mask.read(window=_ranges(part)).any(axis=0, keepdims=True)
                return self.file.read_masks([1], window=_ranges(part)) > 0

        return self._through_strips("mask", read, window)[0]

    def _through_strips(self, key: object, read: Read, window: Window) -> np.ndarray:
        """A striped file is decoded by whole rows. If GDAL cannot cache a window's, we do."""
        left, top, right, bottom = window
        row_bytes = self.width * self.file.count * self.dtype.itemsize
        is_striped = self.file.block_shapes[0][1] >= self.width > 2 * (right - left)
        if is_striped and row_bytes * (bottom - top) > CACHE_BYTES // 2:
            self.strips.setdefault(key, StripCache(read, self.width, self.height))
        return self.strips[key].read(window) if key in self.strips else read(window)


def _ranges(window: Window) -> tuple[tuple[int, int], ...]:
    left, top, right, bottom = map(int, window)
    return (top, bottom), (left, right)


@contextmanager
def open_raster(path: Path) -> Iterator[GdalRaster]:
    with ExitStack() as files:
        file, metadata, mask = files.enter_context(open_file(path)), None, None
        if beside(path, ".aux.xml"):
            metadata = files.enter_context(open_file(path, with_side_files=True))
        if side_file := beside(path, ".msk", ".MSK"):
            mask = files.enter_context(open_file(side_file))
        raster = GdalRaster(file, path, metadata, mask)
        files.callback(raster.strips.clear)
        yield raster


def raster_of(image: Any) -> Raster:
    """Of a user's open rasterio dataset, or of an array."""
    is_dataset = hasattr(image, "read_masks")
    return GdalRaster(image, None) if is_dataset else ArrayRaster(np.asanyarray(image))
