"""Sheets that touch or overlap, as one scene.

Each sheet is read as it would be alone, with its own bands, levels and mask, and GDAL's warper puts
it on the mosaic's grid. Where sheets overlap, data beats fill, and then the finer sheet wins.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from rs_plugins.imagery.mosaic_plan import MosaicPlan, Sheet
from rs_plugins.imagery.raster import Window
from rs_plugins.imagery.scene import Pixels, Scene, by_four_channels, zoomed_size
from rs_plugins.imagery.validity import collar_in

_OPEN_SHEETS = 32
# What a pixel holds. Where sheets overlap, the higher wins. The fringe is the data next to fill,
# which compression or resampling may have mixed with it.
_NOTHING, _FILL, _FRINGE, _DATA = range(4)

OpenSheet = Callable[[Sheet], AbstractContextManager[Scene]]


class Mosaic(Scene):
    def __init__(self, plan: MosaicPlan, open_sheet: OpenSheet) -> None:
        self.plan, self._open_sheet = plan, open_sheet
        self.width, self.height = plan.place.width, plan.place.height
        self._tree = shapely.STRtree(plan.footprints)
        self._open: OrderedDict[int, tuple[Scene, ExitStack]] = OrderedDict()

    def close(self) -> None:
        for _, files in self._open.values():
            files.close()

    def _sheet(self, index: int) -> Scene:
        if index not in self._open:
            if len(self._open) >= _OPEN_SHEETS:
                self._open.popitem(last=False)[1][1].close()
            files = ExitStack()
            scene = files.enter_context(self._open_sheet(self.plan.sheets[index]))
            self._open[index] = scene, files
        self._open.move_to_end(index)
        return self._open[index][0]

    def pixels(self, window: Window | None = None, zoom: ArrayLike = 1.0) -> Pixels:
        # An overview is put together at its own size, so the gaps between sheets cost nothing.
        if np.max(zoom) < 0.25:
            return self._composite(window or self.whole, zoomed_size(window or self.whole, zoom))
        return super().pixels(window, zoom)

    def native(self, window: Window) -> Pixels:
        return self._composite(window, zoomed_size(window, 1))

    def _composite(self, window: Window, size: tuple[int, int]) -> Pixels:
        import cv2

        scale = np.subtract(window[2:], window[:2]) / size
        indices = np.sort(self._tree.query(shapely.box(*window), "intersects")).tolist()
        held, is_own = np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], bool)
        values = np.zeros((*size[::-1], 0), np.uint8)
        for index in indices or [0]:
            bounds = (np.reshape(self.plan.footprints[index].bounds, (2, 2)) - window[:2]) / scale
            low, high = np.rint(bounds).clip(0, size).astype(int)
            part = np.s_[low[1] : high[1], low[0] : high[0]]
            if values.size and (held[part] == _DATA).all():
                continue
            pixels, quality = self._warped(index, window[:2] + low * scale, high - low, scale)
            if not values.size:
                values = np.zeros((*held.shape, pixels.shape[2]), pixels.dtype)
            values = values.astype(np.result_type(values, pixels), copy=False)
            better = quality > held[part]
            np.copyto(values[part], pixels, where=True if better.all() else better[..., None])
            np.copyto(held[part], quality, where=better)
            is_own[part][better] = self.plan.is_own[index]
        if len(indices) > 1 and not (is_data := held >= _FRINGE).all():
            # Rounded corners can leave a line of a pixel or two between sheets, through objects.
            kernel = np.ones((3, 3), np.uint8)
            is_gap = cv2.morphologyEx(is_data.view(np.uint8), cv2.MORPH_CLOSE, kernel) > is_data
            if is_gap.any():
                grown = by_four_channels(
                    values * is_data[..., None], lambda each: cv2.dilate(each, kernel)
                )
                values[is_gap] = grown[is_gap]
                is_own |= is_gap & (cv2.dilate(is_own.view(np.uint8), kernel) > 0)
        return Pixels(values, is_own)

    def _warped(
        self, index: int, corner: np.ndarray, size: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sheet on part of the grid, and what each pixel holds."""
        import cv2

        scene, place, grid = self._sheet(index), self.plan.sheets[index].place, self.plan.place
        if not size.all():
            return scene.native((0, 0, 1, 1)).values, np.zeros((1, 1), np.uint8)
        # A lattice of points on our grid, and the same points in the sheet's pixels.
        ours = np.stack(np.meshgrid(*np.linspace(0, size, 5).T), -1).reshape(-1, 2)
        theirs = place.pixels_of(grid.to_map(corner + ours * scale), grid.crs)
        shift, limits = np.rint(theirs - ours).mean(axis=0).round(), (scene.width, scene.height)
        # A sheet that is only shifted is copied to the nearest pixel, since resampling would blur.
        is_copied = bool(np.ptp(theirs - ours, axis=0).max() < 0.1)
        # A far finer sheet is shrunk as it is read, so that memory follows the size of the result.
        enlargement = math.hypot(*size) / math.dist(theirs[0], theirs[-1])
        zoom = min(1.0, 1.5 * enlargement)
        if is_copied:
            first, last = shift, shift + size
        else:
            # Lanczos reads three pixels to each side.
            first, last = theirs.min(axis=0) - 3 / zoom, theirs.max(axis=0) + 3 / zoom + 1
        first = first.clip(0, np.subtract(limits, 1)).astype(int)
        last = last.clip(first + 1, limits).astype(int)
        values, valid = scene.pixels([*first.tolist(), *last.tolist()], zoom)
        self.is_estimated |= scene.is_estimated
        quality = np.full(values.shape[:2], _DATA, np.uint8)
        if len(self.plan.sheets) > 1 and (collar := collar_in(values)).any():
            quality[cv2.dilate(collar.view(np.uint8), np.ones((5, 5), np.uint8)) > 0] = _FRINGE
            quality[collar] = _FILL
        quality *= True if valid is None else valid
        if is_copied and (last - first == size).all():
            return values, quality
        steps = (last - first) / values.shape[1::-1]
        source = np.column_stack([place.matrix[:, :2] * steps, place.to_map(first)])
        target = np.column_stack([grid.matrix[:, :2] * scale, grid.to_map(corner)])
        grids = (source, place.crs), (target, grid.crs)
        return _reprojected(
            values, quality, *grids, size, None if is_copied else enlargement / zoom
        )


def _reprojected(
    values: np.ndarray,
    quality: np.ndarray,
    source: tuple[np.ndarray, str],
    target: tuple[np.ndarray, str],
    size: np.ndarray,
    enlargement: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """By GDAL's warper. ``source`` and ``target`` are a matrix and a coordinate system.

    With no ``enlargement``, the nearest pixel is taken.
    """
    from rasterio import Affine
    from rasterio.warp import Resampling, reproject

    def by_gdal(bands: np.ndarray, method: Resampling, **options: Any) -> np.ndarray:
        out = np.zeros((len(bands), size[1], size[0]), bands.dtype)
        grids = dict(src_transform=Affine(*source[0].ravel()), src_crs=source[1])
        grids |= dict(dst_transform=Affine(*target[0].ravel()), dst_crs=target[1])
        return reproject(bands, out, resampling=method, **grids, **options)[0]

    # No-data is left out of the interpolation, where it would darken the pixels beside it.
    bands = np.where(quality > 0, np.moveaxis(values, 2, 0), np.float32("nan"))
    method = Resampling.lanczos if enlargement else Resampling.nearest
    # GDAL would guess the scale from the two sizes, and so blur a sheet that is turned.
    scales = dict.fromkeys(("XSCALE", "YSCALE"), min(1, enlargement or 1))
    moved = by_gdal(bands, method, src_nodata=np.nan, dst_nodata=np.nan, **scales)
    quality = by_gdal(quality[None], Resampling.nearest)[0] * np.isfinite(moved[0])
    moved = np.moveaxis(np.nan_to_num(moved), 0, 2)
    if values.dtype == np.uint8:
        moved = np.rint(moved).clip(0, 255).astype(np.uint8)
    return moved, quality
