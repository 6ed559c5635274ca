"""What a model is run on: a file, an array, an open dataset, or sheets that make one scene."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.datasets.resolution import noted_resolution
from rs_plugins.errors import InputError
from rs_plugins.imagery import mosaic
from rs_plugins.imagery.bands import Choice
from rs_plugins.imagery.georeference import (
    Georeference,
    find_georeference,
    georeference_of,
    read_georeference,
)
from rs_plugins.imagery.raster import ArrayRaster, GdalRaster, Raster, open_raster
from rs_plugins.imagery.scene import RasterScene, Scene
from rs_plugins.scenes.preprocessing import Preprocessing
from rs_plugins.scenes.regions import Region


@dataclass(frozen=True)
class Source:
    label: object
    """For messages."""
    size: tuple[int, int]
    open: Callable[[], AbstractContextManager[Scene]]
    place: Georeference | None = None
    resolution: float | None = None
    path: Path | None = None
    identity: object = None
    """Changes when its pixels may have."""
    cover: Region | None = None
    """Where a mosaic has sheets."""

    def placed(self) -> Georeference:
        """Raises if it has no georeferencing, and says why."""
        if self.place is None and self.path is None:
            raise InputError(f"{self.label} has no georeferencing.")
        return self.place or read_georeference(Path(self.path or ""))


def _state(path: Path) -> object:
    files = filter(Path.exists, (Path(f"{path}{each}") for each in ("", ".aux.xml", ".msk")))
    return str(path.resolve()), [(each.stat().st_size, each.stat().st_mtime_ns) for each in files]


@dataclass(frozen=True)
class Opener:
    """``bands`` and ``gsd`` replace what the model and the images say."""

    preprocessing: Preprocessing
    bands: Choice | None = None
    gsd: float | None = None

    def _bands(self, raster: Raster) -> list[int]:
        return self.preprocessing.band_choice.chosen(raster.layout, self.bands)

    def _scene(self, raster: Raster) -> RasterScene:
        return RasterScene.for_model(raster, self._bands(raster), self.preprocessing.levels)

    def _resolution(self, place: Georeference | None, noted: float | None = None) -> float | None:
        if self.gsd is not None:
            return self.gsd
        return noted or (place.ground_resolution if place else None)

    def file(self, path: Path, resolution: float | None = None) -> Source:
        @contextmanager
        def opened() -> Iterator[Scene]:
            with open_raster(path) as raster:
                yield self._scene(raster)

        with open_raster(path) as raster:
            self._bands(raster)
        place = find_georeference(path)
        metres = self._resolution(place, resolution or noted_resolution(path))
        return Source(
            path, (raster.width, raster.height), opened, place, metres, path, _state(path)
        )

    def anything(self, image: Any) -> Source:
        if isinstance(image, str | Path):
            return self.file(Path(image))
        place, channels = None, self.preprocessing.band_choice.channels
        if hasattr(image, "read_masks"):
            raster: Raster = GdalRaster(image, None)
            with suppress(InputError):
                place = georeference_of(image, image.name)
        else:
            raster = ArrayRaster(np.asanyarray(image))
        # An array says nothing of its bands, so as many as the model reads are in its order.
        in_order = isinstance(raster, ArrayRaster) and len(raster.layout.tagged) == channels
        bands = range(1, channels + 1) if in_order and not self.bands else self._bands(raster)
        scene = RasterScene.for_model(raster, list(bands), self.preprocessing.levels)
        size = raster.width, raster.height

        def opened() -> AbstractContextManager[Scene]:
            # A notebook draws a result after the `with` block that it came from.
            is_closed = getattr(image, "closed", False)
            return self.file(Path(image.name)).open() if is_closed else nullcontext(scene)

        return Source(raster.name, size, opened, place, self._resolution(place))

    def mosaics(self, sheets: Mapping[str, Source]) -> dict[str, tuple[Source, list[str]]]:
        """A source for each group of touching sheets, with their names. A lone one stays."""
        groups = mosaic.touching_groups({name: each.placed() for name, each in sheets.items()})
        joined = {names[0]: (sheets[names[0]], names) for names in groups if len(names) == 1}
        several = [names for names in groups if len(names) > 1]
        for number, names in enumerate(several, start=1):
            name = "mosaic" if len(several) == 1 else f"mosaic-{number}"
            while name in joined:
                name += "+"
            joined[name] = self._mosaic([sheets[each] for each in names]), names
        return joined

    def _mosaic(self, parts: list[Source]) -> Source:
        sheets = mosaic.Sheets.of({Path(each.path or ""): each.placed() for each in parts})
        return Source(
            f"The mosaic of {parts[0].label}",
            (sheets.place.width, sheets.place.height),
            lambda: mosaic.open_mosaic(sheets, self._bands, self.preprocessing.levels),
            sheets.place,
            self._resolution(sheets.place),
            identity=[each.identity for each in parts],
            cover=Region(sheets.footprints),
        )
