"""Plain copies of large images, so that reading a training tile does not decode a whole PNG."""

import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.files.outputs import digest
from rs_plugins.imagery.pixel_reader import PixelReader
from rs_plugins.imagery.raster import GdalRaster, Window, open_raster
from rs_plugins.imagery.scene import Pixels, RasterScene, Scene

CACHE_VERSION = 2
# A smaller image is decoded whole about as fast as a tile is read.
LEAST_PIXELS = 1_500_000
KEPT_SECONDS = 30 * 24 * 3600
_ROWS_AT_ONCE = 256


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RS_PLUGINS_CACHE") or caches / "rs-plugins", "scenes")


def needs_copy(raster: GdalRaster) -> bool:
    return raster.width * raster.height > LEAST_PIXELS and not raster.is_tiled


class CopiedScene(Scene):
    def __init__(self, values: np.ndarray) -> None:
        self.values, (self.height, self.width) = values, values.shape[:2]

    def native(self, window: Window) -> Pixels:
        left, top, right, bottom = window
        return Pixels(np.array(self.values[top:bottom, left:right]), None)


def copy_of(location: Location, reading: PixelReader) -> Path:
    """The copy's name holds the sizes and times of the source, so a changed file gets a new one."""
    path, state = location.path, location.state
    source, version = digest(path.resolve(), reading), digest(CACHE_VERSION, state)
    copy = cache_folder() / source / f"{version}.npy"
    if not copy.exists():
        with open_raster(path) as raster:
            _write(RasterScene(raster, reading), copy)
        for stale in set(copy.parent.glob("*.npy")) - {copy}:
            stale.unlink(missing_ok=True)
    return copy


def _write(scene: RasterScene, copy: Path) -> None:
    # Workers may race to write it. Each has a file of its own, and the last rename wins.
    partial = copy.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        copy.parent.mkdir(exist_ok=True)
        with partial.open("wb") as file:
            for top in range(0, scene.height, _ROWS_AT_ONCE):
                bottom = min(top + _ROWS_AT_ONCE, scene.height)
                rows = scene.native((0, top, scene.width, bottom)).values
                if not top:
                    header = np.lib.format.header_data_from_array_1_0(rows)
                    header["shape"] = (scene.height, *rows.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.tobytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(copy)
    except OSError as error:
        raise InputError(
            f"The copy of {scene.raster.name} cannot be written in {cache_folder()} "
            f"({error.strerror}). Make room, or name another folder in RS_PLUGINS_CACHE."
        ) from None
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


def forget_unused(in_use: Sequence[Path]) -> None:
    """Mark these copies as used, and remove those that no run has used for a month."""
    for copy in in_use:
        os.utime(copy)
    for path in cache_folder().glob("*/*") if in_use else ():
        if _age(path) > KEPT_SECONDS:
            path.unlink(missing_ok=True)


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0
