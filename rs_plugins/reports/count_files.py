"""One scene's counts, and the files that go with them."""

from collections.abc import Mapping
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
from rs_plugins.inference.batches import Job
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.base import Task
from rs_plugins.reports.pictures import HeatMap
from rs_plugins.tiling.density import DensityMap
from rs_plugins.tiling.zones import Zones, add_density, objects_in

DENSITIES, HEAT_MAPS, POINTS = "density", "heat-maps", "points"


class SceneCount(NamedTuple):
    counts: np.ndarray
    zones: np.ndarray
    """The numbers of the zones on the scene."""
    in_zones: np.ndarray


@dataclass(frozen=True)
class SceneCounter:
    task: Task
    zones: Zones | None = None
    stage: Stage | None = None
    draw: bool = False
    points: bool = False

    def files(self, sources: Mapping[str, SceneSource]) -> list[Path]:
        kinds = [(DENSITIES, "tif"), *[(HEAT_MAPS, "png")] * self.draw]
        kinds += [(POINTS, "csv"), (POINTS, "gpkg")] * self.points
        return [Path(folder, f"{name}.{suffix}") for name in sources for folder, suffix in kinds]

    def __call__(self, job: Job, result: Objects | DensityMap) -> SceneCount:
        classes, source = self.task.card.classes, job.source
        numbers, zones = self.zones.on(source.placed()) if self.zones else (np.empty(0, int), None)
        counts, in_zones = np.zeros(len(classes)), np.zeros((len(numbers), len(classes)))
        with self.stage() if self.stage else nullcontext() as scratch, ExitStack() as opened:
            density = self.task.density(result, source.size)
            if (found := self.task.counted(result)) is not None:
                # Separate objects are put into zones by their centres, not by their cells.
                in_zones, zones = (
                    objects_in(zones, found, len(classes)) if zones else in_zones,
                    None,
                )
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
                write_png(scratch / HEAT_MAPS / f"{job.name}.png", heat.picture(counts, classes))
        return SceneCount(counts, numbers, in_zones)

    def _write_points(self, folder: Path, job: Job, found: Objects) -> None:
        folder.mkdir()
        files.write_points(folder / f"{job.name}.csv", found, self.task.card.classes)
        if place := job.source.place:
            shapes, fields = layers.on_map([(found.as_points(), place)], self.task.card.classes)
            kept = {name: fields[name] for name in ("class", "score")}
            layers.write_layer(folder / f"{job.name}.gpkg", POINTS, shapes, kept, place.crs)
