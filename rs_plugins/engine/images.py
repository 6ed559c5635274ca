"""Reading a training image's tiles, many times over."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.imagery import tile_cache
from rs_plugins.imagery.bands import Bands, Choice
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import Window, open_raster
from rs_plugins.imagery.reading import Reading
from rs_plugins.imagery.scene import PartOfScene, RasterScene, Scene


class Memory(dict[object, np.ndarray]):
    """Small images, decoded and magnified, until so many bytes are used."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = room

    def keep(self, key: object, pixels: np.ndarray) -> np.ndarray:
        if pixels.nbytes <= self.room:
            self[key], self.room = pixels, self.room - pixels.nbytes
        return pixels


@dataclass(frozen=True, eq=False)
class TrainingImage:
    path: Path
    size: tuple[int, int]
    reading: Reading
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
        if self.memory is None or (window and tuple(window) != (0, 0, *self.size)):
            return self._read(window, zoom)
        key = self.path, tuple(np.ravel(zoom))
        known = self.memory.get(key)
        return self.memory.keep(key, self._read(window, zoom)) if known is None else known

    def _read(self, window: Window | None, zoom: Any) -> np.ndarray:
        def of(scene: Scene) -> np.ndarray:
            scene = scene if self.part is None else PartOfScene(scene, self.part)
            return scene.pixels(window, zoom).values

        if self.is_copied:
            return of(
                tile_cache.CopiedScene(np.load(tile_cache.copy_of(self.path, self.reading), "r"))
            )
        with open_raster(self.path) as raster:
            return of(RasterScene(raster, self.reading))
