"""Copying an image so that the copy does not depend on the original's folder."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.imagery import vrt
from rs_plugins.imagery.opening import has_header, open_file, reading, side_files
from rs_plugins.imagery.raster import open_raster
from rs_plugins.imagery.scene import inside_shape

_ROWS_AT_ONCE = 256


def copy_image(
    image: Path, folder: Path, name: str, part: Callable[[int, int], Any] | None = None
) -> Path:
    """Side files are copied too. ``part(width, height)`` gives the only area to keep, if any."""
    # An ERDAS file names its own .ige, so a renamed copy of the two would not open.
    if part or vrt.is_vrt(image) or has_header(image) or image.with_suffix(".ige").exists():
        return _as_geotiff(image, folder / f"{name}.tif", part)
    copy = folder / f"{name}{image.suffix}"
    for source in (image, *side_files(image)):
        shutil.copyfile(source, folder / f"{name}{source.name.removeprefix(image.stem)}")
    return copy


def _as_geotiff(image: Path, copy: Path, part: Callable[[int, int], Any] | None) -> Path:
    import rasterio

    with (
        open_raster(image) as raster,
        open_file(image, with_side_files=True) as metadata,
        reading(copy),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        width, height, bands = raster.width, raster.height, range(1, metadata.count + 1)
        shape = part and part(width, height)
        about = dict(crs=metadata.crs, transform=metadata.transform, nodata=metadata.nodata)
        layout = dict(dtype=raster.dtype, tiled=True, compress="deflate", bigtiff="IF_SAFER")
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            rasterio.open(copy, "w", "GTiff", width, height, len(bands), **about, **layout) as file,
        ):
            if raster.palette is None:
                file.colorinterp = metadata.colorinterp
            else:
                file.write_colormap(1, metadata.colormap(1))
            file.descriptions = metadata.descriptions
            for top in range(0, height, _ROWS_AT_ONCE):
                window = 0, top, width, min(top + _ROWS_AT_ONCE, height)
                values, rows = raster.values(bands, window), ((top, window[3]), (0, width))
                valid = raster.mask(window) if raster.has_mask else np.ones(values.shape[1:], bool)
                if shape is not None:
                    valid &= inside_shape(shape, window)
                file.write(values * valid, window=rows)
                file.write_mask(valid, window=rows)
    return copy
