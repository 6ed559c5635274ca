"""Reads tiles of training images, through a cache in memory or on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.files.location import Location
from rs_plugins.imagery import tile_cache
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.opening import locate
from rs_plugins.imagery.pixel_reader import PixelReader, band_numbers
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import Window, open_raster
from rs_plugins.imagery.scene import (
    PartOfScene,
    RasterScene,
    Scene,
    inside_shape,
    resized,
    zoomed_size,
)

_MAX_CACHED_PIXELS = 1 << 23


class ImageCache(dict[object, np.ndarray]):
    """Holds small decoded images, until ``room`` bytes are used. Nothing is evicted."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = room

    def has_room(self, size: Sequence[int]) -> bool:
        return size[0] * size[1] <= min(_MAX_CACHED_PIXELS, self.room // 4)

    def keep(self, key: object, pixels: np.ndarray) -> np.ndarray:
        self[key], self.room = pixels, self.room - pixels.nbytes
        return pixels


@dataclass(frozen=True, eq=False)
class TrainingImage:
    location: Location
    size: tuple[int, int]
    reading: PixelReader
    uses_disk_cache: bool
    """Whether tiles are read from an uncompressed copy in ``imagery.tile_cache``."""
    part: Any = None
    """The outline of the labelled area, if only part of the image is labelled."""
    cache: ImageCache | None = None

    def __deepcopy__(self, memo: object) -> "TrainingImage":
        """MMEngine's transforms may copy a sample, and must not copy the cache with it."""
        return self

    @classmethod
    def of(
        cls, path: Path, bands: Bands, choice: Choice | None, levels: Radiometry | None, tiled: bool
    ) -> "TrainingImage":
        with open_raster(path) as raster:
            scene = RasterScene.for_model(raster, band_numbers(raster, bands, choice), levels)
            uses_disk_cache = tiled and tile_cache.needs_copy(raster)
        return cls(locate(path), (raster.width, raster.height), scene.reading, uses_disk_cache)

    def read(self, window: Window | None = None, zoom: Any = 1.0) -> np.ndarray:
        """A window's pixels, or the whole image's. They may be cached, so do not change them."""
        whole = (0, 0, *self.size)
        left, top, right, bottom = window = tuple(window or whole)
        if self.cache is None or self.uses_disk_cache:
            return self._read(window, zoom)
        # A tile's position changes at each read, so its whole image is cached, without zoom.
        cached_zoom = zoom if window == whole else 1.0
        key = self.location.path, tuple(np.ravel(cached_zoom))
        if (cached := self.cache.get(key)) is None:
            if not self.cache.has_room(zoomed_size(whole, cached_zoom)):
                return self._read(window, zoom)
            cached = self.cache.keep(key, self._read(whole, cached_zoom))
        if window == whole:
            return cached
        return resized(cached[top:bottom, left:right], zoomed_size(window, zoom))

    def _read(self, window: Window, zoom: Any) -> np.ndarray:
        def read_from(scene: Scene) -> np.ndarray:
            if self.part is not None:
                scene = PartOfScene(scene, partial(inside_shape, self.part))
            return scene.pixels(window, zoom).values

        if self.uses_disk_cache:
            copy = np.load(tile_cache.copy_of(self.location, self.reading), "r")
            return read_from(tile_cache.CopiedScene(copy))
        with open_raster(self.location.path) as raster:
            return read_from(RasterScene(raster, self.reading))
