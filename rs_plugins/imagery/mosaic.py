"""Georeferenced sheets that touch or overlap, as one scene."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import connected_groups
from rs_plugins.imagery.georeference import Georeference, reprojected
from rs_plugins.imagery.pixel_reader import inspect_raster
from rs_plugins.imagery.radiometry import Radiometry
from rs_plugins.imagery.raster import MAX_SIDE, Raster, Window, open_raster
from rs_plugins.imagery.scene import Pixels, RasterScene, Scene, warped

_OPEN_SHEETS, _SAMPLED_SHEETS = 32, 16
# Sheets this many pixels apart still touch.
_GAP = 1.5


def _footprints(places: Sequence[Georeference], grid: Georeference) -> np.ndarray:
    """In the pixels of ``grid``. One that its projection cannot hold is None."""
    outlines = [grid.to_pixels(reprojected(place.outline, place.crs, grid.crs)) for place in places]
    return np.array(
        [shapely.Polygon(each) if np.isfinite(each).all() else None for each in outlines]
    )


def touching_groups(places: Mapping[str, Georeference]) -> list[list[str]]:
    names, grids = list(places), {place.crs: place for place in places.values()}
    links = [np.empty((2, 0), int)]
    for crs, grid in grids.items():
        shapes = _footprints(list(places.values()), grid)
        own = np.flatnonzero([place.crs == crs for place in places.values()])
        rows, others = shapely.STRtree(shapes).query(shapes[own], "dwithin", _GAP)
        links.append(np.stack([own[rows], others]))
    groups: dict[int, list[str]] = {}
    for name, group in zip(names, connected_groups(len(names), *np.hstack(links)), strict=True):
        groups.setdefault(group, []).append(name)
    return list(groups.values())


@dataclass(frozen=True)
class Sheets:
    paths: Sequence[Path]
    places: Sequence[Georeference]
    place: Georeference
    """Of the whole, on the grid of a sheet of the usual resolution."""
    footprints: np.ndarray

    @classmethod
    def of(cls, sheets: Mapping[Path, Georeference]) -> "Sheets":
        places = list(sheets.values())
        grid = sorted(places, key=lambda each: round(math.log(each.ground_resolution), 2))
        usual = grid[(len(places) - 1) // 2]
        bounds = shapely.total_bounds(_footprints(places, usual)).round(3)
        low, size = np.floor(bounds[:2]), np.ceil(bounds[2:]) - np.floor(bounds[:2])
        if size.max() > MAX_SIDE:
            raise InputError(
                f"The sheets that touch {next(iter(sheets))} span over {MAX_SIDE:,} pixels. "
                "Run them in parts."
            )
        matrix = np.column_stack([usual.matrix[:, :2], usual.to_map(low)])
        whole = Georeference(matrix, usual.crs, int(size[0]), int(size[1]))
        return cls(list(sheets), places, whole, _footprints(places, whole))


class Mosaic(Scene):
    """Where sheets overlap, the first that has data is seen. All share one stretch."""

    def __init__(
        self, sheets: Sheets, bands: Callable[[Raster], Sequence[int]], learnt: Radiometry | None
    ) -> None:
        self.sheets, self._bands, self._learnt = sheets, bands, learnt
        self.width, self.height = sheets.place.width, sheets.place.height
        self._tree = shapely.STRtree(sheets.footprints)
        self._open: OrderedDict[int, tuple[RasterScene, ExitStack]] = OrderedDict()
        self._spreads: dict[np.dtype, np.ndarray] = {}

    def close(self) -> None:
        for _, files in self._open.values():
            files.close()

    def _spread(self, dtype: np.dtype, own: np.ndarray) -> np.ndarray:
        """The same whichever windows are read."""
        if dtype not in self._spreads:
            spreads, paths = [], self.sheets.paths
            for path in paths[:: math.ceil(len(paths) / _SAMPLED_SHEETS)]:
                with open_raster(path) as raster:
                    if raster.dtype == dtype:
                        spreads.append(inspect_raster(raster, self._bands(raster))[1])
            self._spreads[dtype] = np.concatenate(
                [np.array(each) for each in spreads or [own]], axis=None
            )
        return self._spreads[dtype]

    def _sheet(self, index: int) -> RasterScene:
        if index not in self._open:
            if len(self._open) >= _OPEN_SHEETS:
                self._open.popitem(last=False)[1][1].close()
            with ExitStack() as files:
                raster = files.enter_context(open_raster(self.sheets.paths[index]))
                reading, spread = inspect_raster(raster, self._bands(raster))
                spread = None if spread is None else self._spread(raster.dtype, spread)
                scene = RasterScene(raster, reading.for_model(self._learnt, spread))
                self._open[index] = scene, files.pop_all()
            self.is_estimated |= scene.is_estimated
        self._open.move_to_end(index)
        return self._open[index][0]

    def native(self, window: Window) -> Pixels:
        left, top, right, bottom = window
        values, valid = None, np.zeros((bottom - top, right - left), bool)
        for index in np.sort(self._tree.query(shapely.box(*window), "intersects")).tolist():
            bounds = np.round(self.sheets.footprints[index].bounds, 3)
            low = np.maximum(np.floor(bounds[:2]), window[:2]).astype(int)
            high = np.minimum(np.ceil(bounds[2:]), window[2:]).astype(int)
            part = np.s_[low[1] - top : high[1] - top, low[0] - left : high[0] - left]
            if (high <= low).any() or valid[part].all():
                continue
            pixels, known = self._on_grid(index, low, high)
            if values is None:
                values = np.zeros((*valid.shape, pixels.shape[2]), pixels.dtype)
            values = values.astype(np.result_type(values, pixels), copy=False)
            fresh = ~valid[part] if known is None else known & ~valid[part]
            np.copyto(values[part], pixels, where=True if fresh.all() else fresh[..., None])
            valid[part] |= fresh
        if values is None:
            like = self._sheet(0).native((0, 0, 1, 1)).values
            values = np.zeros((*valid.shape, like.shape[2]), like.dtype)
        return Pixels(values, valid)

    def _on_grid(self, index: int, low: np.ndarray, high: np.ndarray) -> Pixels:
        scene, place, whole = self._sheet(index), self.sheets.places[index], self.sheets.place
        own = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (high - low)
        theirs = place.to_pixels(reprojected(whole.to_map(own + low), whole.crs, place.crs))
        corner = theirs[0].round()
        if np.abs(theirs - corner - own).max() < 0.02:
            return scene.native([*corner.astype(int), *(corner + own[2]).astype(int)])
        # Within a window, a change of projection is as good as affine.
        first = (theirs.min(axis=0) - 1).clip(0, (scene.width - 1, scene.height - 1)).astype(int)
        last = (theirs.max(axis=0) + 2).clip(first + 1, (scene.width, scene.height)).astype(int)
        zoom = min(1, place.ground_resolution / whole.ground_resolution)
        values, known = scene.pixels([*first, *last], zoom if zoom < 0.7 else 1)
        theirs = (theirs - first) * values.shape[1::-1] / (last - first)
        matrix = np.linalg.lstsq(np.column_stack([theirs, np.ones(4)]), own, rcond=None)[0].T
        known = np.ones(values.shape[:2], bool) if known is None else known
        seen = warped((known * np.uint8(255))[..., None], matrix, high - low, 0)[..., 0]
        return Pixels(warped(values, matrix, high - low), seen > 100)


@contextmanager
def open_mosaic(
    sheets: Sheets, bands: Callable[[Raster], Sequence[int]], learnt: Radiometry | None
) -> Iterator[Mosaic]:
    try:
        yield (mosaic := Mosaic(sheets, bands, learnt))
    finally:
        mosaic.close()
