"""What a model is run on: a file, an array, an open dataset, or sheets that make one scene."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.formats.labels.dota import noted_resolution
from rs_plugins.imagery import vrt
from rs_plugins.imagery.bands import Choice
from rs_plugins.imagery.georeference import (
    Georeference,
    find_georeference,
    georeference_of,
    read_georeference,
)
from rs_plugins.imagery.mosaic import Mosaic
from rs_plugins.imagery.mosaic_plan import (
    MosaicPlan,
    Sheet,
    plan_mosaics,
    touching_groups,
    warn_of_hidden_sheets,
)
from rs_plugins.imagery.opening import locate
from rs_plugins.imagery.pixel_reader import band_numbers
from rs_plugins.imagery.raster import GdalRaster, Raster, open_raster, raster_of
from rs_plugins.imagery.scene import PartOfScene, RasterScene, Scene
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
    zoom: float | None = None
    """The factor that brings it to the model's scale, in place of what its resolution implies."""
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

    def magnification(self, settings: Preprocessing) -> tuple[tuple[float, float], float]:
        """The zoom across and down, and the part of it that brings the scene to a model's scale."""
        squaring = self.place.squaring if self.place else (1, 1)
        resampling = self.zoom or settings.resampling(self.resolution)
        return settings.zoom_for(self.size, self.resolution, squaring, self.zoom), resampling

    def placed(self) -> Georeference:
        """Its georeferencing. If it has none, the error says why."""
        if self.place is None and self.path:
            return read_georeference(self.path)
        if self.place is None:
            raise InputError(f"{self.label} has no georeferencing.")
        return self.place


class FileSource(SceneSource):
    def open(self) -> AbstractContextManager[Scene]:
        return self.opener.open_file(self.locations[0].path)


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
    plan: MosaicPlan

    def open(self) -> AbstractContextManager[Scene]:
        return closing(Mosaic(self.plan, lambda sheet: self.opener.open_file(sheet.path)))


@dataclass(frozen=True)
class SourceOpener:
    """Makes sources for one model. The last three fields overrule the model and the images."""

    preprocessing: Preprocessing
    bands: Choice | None = None
    gsd: float | None = None
    zoom: float | None = None

    def _bands(self, raster: Raster) -> list[int]:
        return band_numbers(raster, self.preprocessing.band_choice, self.bands)

    def scene(self, raster: Raster) -> RasterScene:
        return RasterScene.for_model(raster, self._bands(raster), self.preprocessing.levels)

    @contextmanager
    def open_file(self, path: Path, no_data: float | None = None) -> Iterator[Scene]:
        """``no_data`` is a value that a VRT declares for this file."""
        with open_raster(path) as raster:
            if no_data is not None:
                raster.no_data = [no_data] * len(raster.no_data)
            if (plan := MosaicPlan.of_vrt(path) if vrt.is_vrt(path) else None) is None:
                yield self.scene(raster)
                return
            # GDAL would give all the sheets one stretch, and pass over their masks.
            sheets = replace(self, bands=self._bands(raster))
            with closing(Mosaic(plan, lambda it: sheets.open_file(it.path, it.no_data))) as mosaic:
                yield PartOfScene(mosaic, raster.mask) if raster.has_mask else mosaic

    def _fields(
        self, size: tuple[int, int], place: Georeference | None, noted: float | None = None
    ) -> dict[str, Any]:
        own = noted or (place.ground_resolution if place else None)
        resolution = own if self.gsd is None else self.gsd
        return dict(opener=self, size=size, place=place, resolution=resolution, zoom=self.zoom)

    def file(self, path: Path, resolution: float | None = None) -> SceneSource:
        """``resolution`` is the one that its labels state."""
        with open_raster(path) as raster:
            self._bands(raster)  # Refuses bands that do not suit the model.
        if vrt.is_vrt(path) and (plan := MosaicPlan.of_vrt(path)):
            warn_of_hidden_sheets([plan])
        place = find_georeference(path)
        noted = resolution or noted_resolution(path)
        fields = self._fields((raster.width, raster.height), place, noted)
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
        """Sources in which sheets that touch are joined. A lone sheet stays as it is."""
        names, sources = list(sheets), {}
        locations = {each.locations[0].path: each.locations[0] for each in sheets.values()}
        zooms = {each.locations[0].path: each.zoom for each in sheets.values()}
        listed = [Sheet(each.locations[0].path, each.placed()) for each in sheets.values()]
        trained_on = None if self.gsd or self.zoom else self.preprocessing.resolutions
        plans: list[MosaicPlan] = []
        for rows in touching_groups([each.place for each in listed]):
            if len(rows) == 1:
                sources[names[rows[0]]] = sheets[names[rows[0]]]
            else:
                plans += plan_mosaics([listed[row] for row in rows], trained_on)
        for number, plan in enumerate(plans, start=1):
            name = "mosaic" if len(plans) == 1 else f"mosaic-{number}"
            while name in sheets:
                name += "+"
            sources[name] = MosaicSource(
                label=f"The mosaic of {plan.sheets[int(plan.is_own.argmax())].path}",
                locations=tuple(locations[each.path] for each in plan.sheets),
                cover=Region(plan.footprints[plan.is_own]),
                plan=plan,
                **self._fields((plan.place.width, plan.place.height), plan.place),
            )
            # The zoom that a run has found for the sheets holds for their mosaic too.
            sources[name] = replace(
                sources[name], zoom=zooms[plan.sheets[int(plan.is_own.argmax())].path]
            )
        warn_of_hidden_sheets(plans)
        return sources


def locations_of(sources: Mapping[str, SceneSource]) -> list[Location]:
    return [location for each in sources.values() for location in each.locations]
