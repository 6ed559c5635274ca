"""Reading a training image's tiles, many times over."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.imagery import tile_cache
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.pixel_reader import PixelReader
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import Window, open_raster
from rs_plugins.imagery.scene import PartOfScene, RasterScene, Scene, resized, zoomed_size

_LARGEST_KEPT = 1 << 23


class Memory(dict[object, np.ndarray]):
    """Small images, decoded and magnified, until so many bytes are used."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = room

    def has_room(self, size: Sequence[int]) -> bool:
        return size[0] * size[1] <= min(_LARGEST_KEPT, self.room // 4)

    def keep(self, key: object, pixels: np.ndarray) -> np.ndarray:
        self[key], self.room = pixels, self.room - pixels.nbytes
        return pixels


@dataclass(frozen=True, eq=False)
class TrainingImage:
    path: Path
    size: tuple[int, int]
    reading: PixelReader
    is_copied: bool
    part: Any = None
    """The shape that is labelled, if not all of it is."""
    memory: Memory | None = None

    def __deepcopy__(self, memo: object) -> "TrainingImage":
        return self

    @classmethod
    def of(
        cls, path: Path, bands: Bands, choice: Choice | None, levels: Radiometry | None, tiled: bool
    ) -> "TrainingImage":
        with open_raster(path) as raster:
            reading = RasterScene.for_model(
                raster, bands.chosen(raster.layout, choice), levels
            ).reading
            is_copied = tiled and tile_cache.needs_copy(raster)
        return cls(path, (raster.width, raster.height), reading, is_copied)

    def read(self, window: Window | None = None, zoom: Any = 1.0) -> np.ndarray:
        """The result is shared, and must not be changed."""
        whole = (0, 0, *self.size)
        left, top, right, bottom = window = tuple(window or whole)
        if self.memory is None or self.is_copied:
            return self._read(window, zoom)
        # A tile falls somewhere new each time, so its image is kept as it is stored.
        kept_at = zoom if window == whole else 1.0
        key = self.path, tuple(np.ravel(kept_at))
        if (known := self.memory.get(key)) is None:
            if not self.memory.has_room(zoomed_size(whole, kept_at)):
                return self._read(window, zoom)
            known = self.memory.keep(key, self._read(whole, kept_at))
        if window == whole:
            return known
        return resized(known[top:bottom, left:right], zoomed_size(window, zoom))

    def _read(self, window: Window, zoom: Any) -> np.ndarray:
        def of(scene: Scene) -> np.ndarray:
            scene = scene if self.part is None else PartOfScene(scene, self.part)
            return scene.pixels(window, zoom).values

        if self.is_copied:
            return of(
                tile_cache.CopiedScene(np.load(tile_cache.copy_of(self.path, self.reading), "r"))
            )
        with open_raster(self.path) as raster:
            return of(RasterScene(raster, self.reading))
