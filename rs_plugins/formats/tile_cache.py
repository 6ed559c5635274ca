"""Tiled copies of large images, so that reading a training tile does not decode a whole PNG."""

import hashlib
import math
import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from rs_plugins.errors import InputError
from rs_plugins.formats.raster import Raster, Window, open_raster

CACHE_VERSION = 1
# A smaller image is decoded whole about as fast as a tile is read.
LEAST_PIXELS = 1_500_000
KEPT_SECONDS = 30 * 24 * 3600
_BLOCK = 256


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RS_PLUGINS_CACHE") or caches / "rs-plugins", "scenes")


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def needs_copy(raster: Raster) -> bool:
    return raster.width * raster.height > LEAST_PIXELS and not raster.is_tiled


def tiled_copy(path: Path, bands: Sequence[int] | None) -> Path:
    """The copy's name holds the source's size and times, so a changed file gets a new one."""
    state = path.stat()
    source = _digest(path.resolve(), list(bands or ()))
    version = _digest(CACHE_VERSION, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    copy = cache_folder() / source / f"{version}.tif"
    if not copy.exists():
        with open_raster(path, bands) as raster:
            _write(raster, copy)
        for stale in set(copy.parent.glob("*.tif")) - {copy}:
            stale.unlink(missing_ok=True)
    return copy


def _write(raster: Raster, copy: Path) -> None:
    # Workers may race to write it. Each has a file of its own, and the last rename wins.
    partial = copy.with_name(f"{uuid.uuid4().hex}.partial")
    layout = dict(tiled=True, blockxsize=_BLOCK, blockysize=_BLOCK, bigtiff="IF_SAFER")
    try:
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        copy.parent.mkdir(exist_ok=True)
        with rasterio.open(
            partial,
            "w",
            "GTiff",
            raster.width,
            raster.height,
            3,
            dtype="uint8",
            interleave="band",
            **layout,
        ) as file:
            for top in range(0, raster.height, _BLOCK):
                bottom = min(top + _BLOCK, raster.height)
                rows = raster.read((0, top, raster.width, bottom))
                file.write(rows.transpose(2, 0, 1), window=((top, bottom), (0, raster.width)))
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        # GDAL does not report a disk that filled while it closed the file.
        blocks = math.ceil(raster.width / _BLOCK) * math.ceil(raster.height / _BLOCK)
        if partial.stat().st_size <= 3 * blocks * _BLOCK**2:
            raise OSError("the disk is full")
        partial.replace(copy)
    except OSError as error:
        if isinstance(error, RasterioError) and "Read" in str(error):
            raise
        raise InputError(
            f"The tiled copy of {raster.path} cannot be written in {cache_folder()} ({error}). "
            "Make room, or name another folder in RS_PLUGINS_CACHE."
        ) from None
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


def forget_unused(in_use: Sequence[Path]) -> None:
    """Mark these copies as used, and remove those that no run has used for a month."""
    for copy in in_use:
        os.utime(copy)
    for path in cache_folder().glob("*/*") if in_use else ():
        if path.suffix in (".tif", ".partial") and _age(path) > KEPT_SECONDS:
            path.unlink(missing_ok=True)


def _age(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0


def read_tile(
    path: Path,
    window: Window | None = None,
    zoom: float = 1.0,
    bands: Sequence[int] | None = None,
    levels: tuple[float, float] | None = None,
    from_copy: bool = False,
) -> np.ndarray:
    """``levels`` are the scene's, if known: finding them takes a pass over all of it."""
    if from_copy:
        path, bands, levels = tiled_copy(path, bands), None, None
    with open_raster(path, bands) as raster:
        if levels:
            raster.levels = levels
        return raster.read(window, zoom)
