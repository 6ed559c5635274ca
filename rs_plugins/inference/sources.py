"""What a model is run on: a file, an array, an open dataset, or sheets that make one scene."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.formats.labels.dota import noted_resolution
from rs_plugins.imagery import mosaic
from rs_plugins.imagery.bands import Choice
from rs_plugins.imagery.georeference import (
    Georeference,
    find_georeference,
    georeference_of,
    read_georeference,
)
from rs_plugins.imagery.opening import locate
from rs_plugins.imagery.raster import ArrayRaster, GdalRaster, Raster, open_raster, raster_of
from rs_plugins.imagery.scene import RasterScene, Scene
from rs_plugins.tiling.preprocessing import Preprocessing
from rs_plugins.tiling.regions import Region


@dataclass(frozen=True, kw_only=True)
class SceneSource(ABC):
    """A scene as plain data, which any process can open."""

    opener: "SourceOpener"
    label: object
    """Its name in messages."""
    size: tuple[int, int]
    place: Georeference | None = None
    resolution: float | None = None
    """In metres a pixel."""
    locations: tuple[Location, ...] = ()
    """The files that it is read from."""
    cover: Region | None = None
    """Where a mosaic has sheets."""
    area: Region | None = None
    """The only part to look at, if there is one."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Scene]: ...

    @property
    def path(self) -> Path | None:
        return self.locations[0].path if len(self.locations) == 1 else None

    def placed(self) -> Georeference:
        """Its georeferencing. If it has none, the error says why."""
        if self.place is None and self.path:
            return read_georeference(self.path)
        if self.place is None:
            raise InputError(f"{self.label} has no georeferencing.")
        return self.place


class FileSource(SceneSource):
    @contextmanager
    def open(self) -> Iterator[Scene]:
        with open_raster(self.locations[0].path) as raster:
            yield self.opener.scene(raster)


@dataclass(frozen=True, kw_only=True)
class MemorySource(SceneSource):
    image: Any
    """An array, a rasterio dataset, or the name of such a dataset once it has been pickled."""

    def open(self) -> AbstractContextManager[Scene]:
        # A notebook draws a result after the `with` block that opened its dataset has ended.
        image = self.image.name if getattr(self.image, "closed", False) else self.image
        if isinstance(image, str):
            return self.opener.file(Path(image)).open()
        return nullcontext(self.opener.scene(raster_of(image)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict(image=getattr(self.image, "name", self.image))


@dataclass(frozen=True, kw_only=True)
class MosaicSource(SceneSource):
    sheets: mosaic.Sheets

    def open(self) -> AbstractContextManager[Scene]:
        opener = self.opener
        return mosaic.open_mosaic(self.sheets, opener.band_numbers, opener.preprocessing.levels)


@dataclass(frozen=True)
class SourceOpener:
    """Makes sources for one model. ``bands`` and ``gsd`` overrule the model and the images."""

    preprocessing: Preprocessing
    bands: Choice | None = None
    gsd: float | None = None

    def band_numbers(self, raster: Raster) -> list[int]:
        learnt, count = self.preprocessing.band_choice, len(raster.layout.tagged)
        # An array does not name its bands, so one with as many as the model reads is in its order.
        if isinstance(raster, ArrayRaster) and count == learnt.channels and not self.bands:
            return list(range(1, count + 1))
        return learnt.chosen(raster.layout, self.bands)

    def scene(self, raster: Raster) -> RasterScene:
        return RasterScene.for_model(raster, self.band_numbers(raster), self.preprocessing.levels)

    def _fields(
        self, size: tuple[int, int], place: Georeference | None, noted: float | None = None
    ) -> dict[str, Any]:
        own = noted or (place.ground_resolution if place else None)
        resolution = own if self.gsd is None else self.gsd
        return dict(opener=self, size=size, place=place, resolution=resolution)

    def file(self, path: Path, resolution: float | None = None) -> SceneSource:
        """``resolution`` is the one that its labels state."""
        with open_raster(path) as raster:
            self.band_numbers(raster)  # Refuses bands that do not suit the model.
        noted = resolution or noted_resolution(path)
        fields = self._fields((raster.width, raster.height), find_georeference(path), noted)
        return FileSource(label=path, locations=(locate(path),), **fields)

    def anything(self, image: Any) -> SceneSource:
        """From a path, an open rasterio dataset or an array."""
        if isinstance(image, str | Path):
            return self.file(Path(image))
        raster, place = raster_of(image), None
        if isinstance(raster, GdalRaster):
            with suppress(InputError):
                place = georeference_of(image, image.name)
        fields = self._fields((raster.width, raster.height), place)
        return MemorySource(label=raster.name, image=image, **fields)

    def mosaics(self, sheets: Mapping[str, SceneSource]) -> dict[str, SceneSource]:
        """One source for each group of touching sheets. A lone sheet stays as it is."""
        groups = mosaic.touching_groups({name: each.placed() for name, each in sheets.items()})
        joined = {names[0]: sheets[names[0]] for names in groups if len(names) == 1}
        several = [names for names in groups if len(names) > 1]
        for number, names in enumerate(several, start=1):
            name = "mosaic" if len(several) == 1 else f"mosaic-{number}"
            while name in sheets:
                name += "+"
            joined[name] = self._mosaic([sheets[each] for each in names])
        return joined

    def _mosaic(self, parts: list[SceneSource]) -> SceneSource:
        sheets = mosaic.Sheets.of({each.locations[0].path: each.placed() for each in parts})
        return MosaicSource(
            label=f"The mosaic of {parts[0].label}",
            locations=tuple(each.locations[0] for each in parts),
            cover=Region(sheets.footprints),
            sheets=sheets,
            **self._fields((sheets.place.width, sheets.place.height), sheets.place),
        )
