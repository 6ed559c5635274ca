"""One scene's counts, and the files that go with them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.files.outputs import Stage
from rs_plugins.formats.results import counts as files
from rs_plugins.formats.results import layers
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.drawing import write_png
from rs_plugins.imagery.georeference import Georeference
from rs_plugins.inference.batches import Job
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.base import Task
from rs_plugins.reports.pictures import HeatMap
from rs_plugins.tiling.density import DensityMap
from rs_plugins.tiling.zones import Zones, add_density, areas_seen, objects_in

DENSITIES, HEAT_MAPS, POINTS = "density", "heat-maps", "points"


_WHOLLY_SEEN = 0.99
MOSAIC_POINTS = Path(POINTS, "mosaic.gpkg")


class SceneCount(NamedTuple):
    counts: np.ndarray
    zones: np.ndarray
    """The numbers of the zones on the scene."""
    in_zones: np.ndarray
    seen: np.ndarray
    """The square metres of each of those zones that the model saw."""
    points: Objects | None


@dataclass(frozen=True)
class SceneCounter:
    task: Task
    zones: Zones | None = None
    stage: Stage | None = None
    draw: bool = False
    points: bool = False
    mosaic: bool = False

    def files(self, sources: Mapping[str, SceneSource]) -> list[Path]:
        kinds = [(DENSITIES, "tif"), *[(HEAT_MAPS, "png")] * self.draw]
        kinds += [(POINTS, "csv"), *[(POINTS, "gpkg")] * (not self.mosaic)] * self.points
        own = [Path(folder, f"{name}.{suffix}") for name in sources for folder, suffix in kinds]
        return own + [MOSAIC_POINTS] * (self.points and self.mosaic)

    def __call__(
        self, job: Job, result: Objects | DensityMap, seen: Callable[[], np.ndarray]
    ) -> SceneCount:
        classes, source = self.task.card.classes, job.source
        numbers, zones = self.zones.on(source.placed()) if self.zones else (np.empty(0, int), None)
        counts, in_zones = np.zeros(len(classes)), np.zeros((len(numbers), len(classes)))
        areas = areas_seen(zones, seen(), source.placed()) if zones else np.empty(0)
        with self.stage() if self.stage else nullcontext() as scratch, ExitStack() as opened:
            density = self.task.density(result, source.size)
            if (found := self.task.counted(result)) is not None:
                # Separate objects are put into zones by their centres, not by their cells.
                if zones:
                    in_zones, zones = objects_in(zones, found, len(classes), source.size), None
                if scratch and self.points:
                    self._write_points(scratch / POINTS, job, found)
            readers: list[Any] = []
            if scratch and source.place:
                (scratch / DENSITIES).mkdir()
                target = scratch / DENSITIES / f"{job.name}.tif"
                geotiff = files.density_geotiff(
                    target, source.place, density.cell, density.shape, classes
                )
                readers.append(opened.enter_context(geotiff))
            if scratch and self.draw:
                heat = HeatMap(opened.enter_context(source.open()), density.cell, density.shape)
                readers.append(heat.add)
            for piece in density.pieces:
                counts += piece.density.sum(axis=(1, 2), dtype=np.float64)
                if zones:
                    add_density(in_zones, zones, piece, density.cell, source.size)
                for read in readers:
                    read(*piece)
            if scratch and self.draw:
                picture = heat.picture(counts, classes, source.resolution)
                write_png(scratch / HEAT_MAPS / f"{job.name}.png", picture, is_result=True)
        return SceneCount(counts, numbers, in_zones, areas, found if self.points else None)

    def _write_points(self, folder: Path, job: Job, found: Objects) -> None:
        folder.mkdir()
        files.write_points(folder / f"{job.name}.csv", found, self.task.card.classes)
        if job.source.place and not self.mosaic:
            self.write_point_layer(folder / f"{job.name}.gpkg", [(found, job.source.place)])

    def write_point_layer(self, path: Path, scenes: Iterable[tuple[Objects, Georeference]]) -> None:
        parts = [layers.Part(found.as_points(), place) for found, place in scenes]
        shapes, fields, crs = layers.on_map(parts, self.task.card.classes)
        path.parent.mkdir(exist_ok=True)
        layers.write_layer(path, POINTS, shapes, {it: fields[it] for it in ("class", "score")}, crs)


def _field(counts: np.ndarray) -> np.ndarray:
    """Whole numbers, unless they are sums of a density. A zone on no scene has none."""
    known, is_missing = np.nan_to_num(counts).round(4), np.isnan(counts)
    return np.ma.array(known if (known % 1).any() else known.astype(int), mask=is_missing)


@dataclass(frozen=True)
class ZoneTotals:
    zones: Zones
    classes: Sequence[str]
    crs: str
    """For zones whose file names none."""
    counts: np.ndarray
    """``(zones, classes)``. They are not a number for a zone that is on no scene."""
    areas: np.ndarray
    """In square metres."""
    covered: np.ndarray

    @classmethod
    def of(
        cls, zones: Zones, scenes: Iterable[SceneCount], classes: Sequence[str], crs: str
    ) -> "ZoneTotals":
        areas = zones.areas(crs)
        counts, seen = np.full((len(areas), len(classes)), np.nan), np.zeros(len(areas))
        for each in scenes:
            counts[each.zones] = np.nan_to_num(counts[each.zones]) + each.in_zones
            seen[each.zones] += each.seen
        covered = (seen / areas.clip(min=1e-9)).clip(0, 1)
        return cls(zones, classes, crs, counts, areas, covered)

    def warn(self) -> None:
        log, names = logging.getLogger(__name__), self.zones.names
        is_off = np.isnan(self.counts[:, 0])
        if is_off.any():
            log.warning(
                f"Zones that are on none of the images, and have no count: {is_off.sum()}, such as "
                f"{names[is_off.argmax()]!r}."
            )
        if len(rows := np.flatnonzero(~is_off & (self.covered < _WHOLLY_SEEN))):
            rows = rows[np.argsort(self.covered[rows], kind="stable")]
            least = ", ".join(f"{names[row]!r} ({self.covered[row]:.1%})" for row in rows[:5])
            log.warning(
                "Zones that are only partly covered by the imagery, so that their counts are of "
                f"that part alone: {least}{f', and {len(rows) - 5} more' * (len(rows) > 5)}."
            )

    def write_layer(self, path: Path) -> None:
        total, seen = self.counts.sum(axis=1), self.covered * self.areas / 1e6
        ours = [
            ("zone", self.zones.names),
            ("count", _field(total)),
            ("covered", self.covered.round(4)),
            ("area_km2", self.areas / 1e6),
            ("density_km2", total / np.where(seen > 0, seen, np.nan)),
            *zip(self.classes, map(_field, self.counts.T), strict=True),
        ]
        shapes, theirs, crs = self.zones.as_layer(self.crs)
        if theirs.get("zone") == self.zones.names:
            del theirs["zone"]
        files.write_zones(path, shapes, ours, theirs, crs)
