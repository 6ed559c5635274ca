"""A model's counts plot by plot, and the drawing of a sample from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.formats.results.samples import Ground, Plot, SampleRecord
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.batches import Job
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.base import Task
from rs_plugins.scoring import estimation
from rs_plugins.tiling.density import DensityMap
from rs_plugins.tiling.plots import PlotGrid, in_window, plot_side
from rs_plugins.tiling.regions import Region
from rs_plugins.tiling.zones import Zones, add_density, objects_in, parts_seen

# A plot's pictures reach past it by this share of its side, to show objects that its edge cuts.
_MARGIN = 0.08


class SceneTally(NamedTuple):
    """One scene's plots and zones. Areas are in the network's pixels."""

    windows: np.ndarray
    counts: np.ndarray
    areas: np.ndarray
    zones: np.ndarray
    zone_counts: np.ndarray
    zone_areas: np.ndarray
    objects: Objects
    """A density has none."""
    centres: np.ndarray

    def objects_in(self, window: Sequence[int]) -> Objects:
        return self.objects[in_window(self.centres, window)]


@dataclass(frozen=True)
class PlotCounter:
    task: Task
    zones: Zones | None
    side: int | None
    """In the scenes' pixels, in place of what suits the model."""

    def __call__(
        self, job: Job, result: Objects | DensityMap, seen: Callable[[], np.ndarray]
    ) -> SceneTally:
        card, source, ground = self.task.card, job.source, seen()
        zoom = np.array(source.magnification(card.preprocessing)[0])
        sides = [self.side] * 2 if self.side else (plot_side(card.object_length) / zoom).tolist()
        windows = (grid := PlotGrid.of(source.size, sides)).windows
        numbers, zones = (
            self.zones.on(source.placed())
            if self.zones
            else (np.empty(0, int), Region(np.empty(0, object)))
        )
        counts, in_zones = (np.zeros((len(it), len(card.classes))) for it in (windows, numbers))
        if (found := self.task.counted(result)) is None:
            density = self.task.density(result, source.size)
            for piece in density.pieces:
                rows, columns = np.nonzero(piece.density.any(axis=0))
                cells = np.column_stack([columns + piece.column, rows + piece.row])
                owners = grid.rows_of((cells + 0.5) * density.cell)
                np.add.at(counts, owners, piece.density[:, rows, columns].T)
                if len(numbers):
                    add_density(in_zones, zones, piece, density.cell, source.size)
        else:
            np.add.at(counts, (grid.rows_of(found.centres), found.labels), 1)
            in_zones = objects_in(zones, found, len(card.classes), source.size)

        def areas_of(region: Region) -> np.ndarray:
            pieces, owners = parts_seen(region, ground)
            return np.bincount(owners, shapely.area(pieces), len(region.shapes)) * zoom.prod()

        areas = areas_of(Region(shapely.box(*windows.T)))
        is_ground = (areas >= 1) | counts.any(axis=1)
        plots = windows[is_ground], counts[is_ground], areas[is_ground].clip(min=1)
        objects = Objects.of() if found is None else self.task.as_detector().shown(found)
        return SceneTally(
            *plots, numbers, in_zones, areas_of(zones), objects, objects.centres_within(source.size)
        )


def drawn_sample(
    tallies: Mapping[str, SceneTally],
    sources: Mapping[str, SceneSource],
    counter: PlotCounter,
    size: int,
    seed: int,
    settings: str,
) -> SampleRecord:
    """With one seed, a larger sample begins with the plots of a smaller one."""
    names, zones, classes = list(tallies), counter.zones, counter.task.card.classes
    owners = np.repeat(np.arange(len(names)), [len(each.windows) for each in tallies.values()])
    if not len(owners):
        raise InputError("The images hold no ground to sample: all of it is no-data.")
    parts = list(zip(*tallies.values(), strict=True))
    windows, counts, areas, numbers, zone_counts, zone_areas = map(np.concatenate, parts[:-2])
    chances = estimation.chances(counts, areas)
    order = np.argsort(priorities := estimation.priorities(chances, seed), kind="stable")
    plots, following = [], [*priorities[order[1 : size + 1]].tolist(), None]
    zones_on = cache(lambda zones, name: zones.on(sources[name].placed()))
    for at, row in enumerate(order[:size].tolist()):
        name, window = names[owners[row]], windows[row]
        source, found = sources[name], tallies[name].objects_in(window)
        outline, place = shapely.box(*window), source.place
        if source.area:
            outline = shapely.union_all(source.area.shapes[source.area.near(window)] & outline)
        shares = []
        if zones:
            on, region = zones_on(zones, name)
            on, shapes = (each[region.near(window)] for each in (on, region.shapes))
            within = shapely.area(shapes & outline) / max(outline.area, 1e-9)
            pairs = zip(on.tolist(), within.round(4).tolist(), strict=True)
            shares = [(zone, share) for zone, share in pairs if share]
        margin = round(_MARGIN * (window[2:] - window[:2]).max()) * np.array([-1, -1, 1, 1])
        centres = found.centres_within(source.size)
        plots.append(
            Plot(
                number=at + 1,
                image=name,
                size=source.size,
                georeference=place.as_data() if place else None,
                window=window.tolist(),
                outline=outline.wkt,
                shown=(window + margin).clip(0, np.tile(source.size, 2)).tolist(),
                counts=counts[row].tolist(),
                marks=np.column_stack([found.labels, centres]).tolist(),
                area=float(areas[row]),
                chance=float(chances[row]),
                following=following[at],
                zones=shares,
            )
        )
    zone_names = zones.names if zones else []
    totals = np.zeros((len(zone_names), len(classes) + 1))
    np.add.at(totals, numbers, np.column_stack([zone_counts, zone_areas]))
    return SampleRecord(
        settings,
        list(classes),
        Ground(None, counts.sum(axis=0).tolist(), float(areas.sum())),
        [
            Ground(it, row[:-1], row[-1])
            for it, row in zip(zone_names, totals.tolist(), strict=True)
        ],
        len(order),
        estimation.empty_chance(areas),
        plots,
        batches=[1],
    )
