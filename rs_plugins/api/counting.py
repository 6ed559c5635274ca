"""From image files to counts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.api.loading import PathLike, as_path
from rs_plugins.api.survey import ImagePaths, Survey, takes_options
from rs_plugins.files.outputs import Stage
from rs_plugins.formats.results.counts import write_counts
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.sources import locations_of
from rs_plugins.reports.count_files import MOSAIC_POINTS, SceneCount, SceneCounter, ZoneTotals
from rs_plugins.tiling.zones import Zones

COUNTS, ZONES, ZONE_TOTALS, ZONE_LAYER = "counts.csv", "zones.csv", "zone_totals.csv", "zones.gpkg"


class Counts(dict[str, np.ndarray]):
    """For each image, by its name, the count of each of ``classes``."""

    classes: list[str]
    """The class names, in the order of the counts."""
    zones: dict[str, list[tuple[str, np.ndarray]]]
    """For each image, the name and the counts of each zone that overlaps it."""
    zone_totals: list[tuple[str, np.ndarray]]
    """The same over all the images, with each piece of ground counted once."""
    covered: list[float]
    """For each of ``zone_totals``, the share of the zone that was looked at, from 0 to 1."""


@takes_options
def count(
    model: Model | PathLike,
    images: ImagePaths,
    out: PathLike | None = None,
    *,
    zones: PathLike | None = None,
    zone_field: str | None = None,
    points: bool = False,
    draw: bool = False,
    area: PathLike | None = None,
    mosaic: bool = False,
    **options: Any,
) -> Counts:
    """Count with a density model, or count the objects that a detector would put in a map layer.

    Args:
        model: A loaded model, or the path of a ``model.pth`` or an ONNX file.
        images: Files, and folders to search.
        out: A folder to write to. An interrupted call with the same arguments goes on from there.
        zones: A GeoJSON, GeoPackage or shapefile of polygons to count in as well.
        zone_field: The field that names them.
        points: Also write a point for each object.
        draw: Also write heat maps.
        area: A file of polygons. Only objects whose centres lie in them are counted.
        mosaic: Take georeferenced sheets that touch or overlap as one scene.
        **options: Any of :class:`Options`.

    Raises:
        SomeImagesFailed: Once the other images are done.
    """
    polygons = None if zones is None else Zones(as_path(zones), zone_field)
    with Survey(model, images, out, area, Options(**options)) as survey:
        model = survey.model
        if points or model.options.tta or model.options.scales:
            model.task.as_detector()
        sources = survey.sources(bool(polygons), mosaic)
        counter = SceneCounter(model.task, polygons, None, draw, points, mosaic)
        tables = [COUNTS, *[ZONES, ZONE_TOTALS, ZONE_LAYER] * bool(polygons)]
        inputs = [polygons.location] if polygons else []
        settings = "count", inputs, zone_field, draw, points, mosaic
        files = [*map(Path, tables), *counter.files(sources)]
        survey.claim(settings, files, inputs + locations_of(sources))
        writing = replace(counter, stage=survey.workspace.staged if survey.workspace else None)
        once = done = survey.run(sources, writing, "Counting")
        if polygons and not mosaic and len(done) > 1:
            # Sheets that touch share objects, so they are counted again as one scene.
            groups = model.opener.mosaics({name: sources[name] for name in done})
            joined = {name: source for name, source in groups.items() if name not in done}
            once = {name: done[name] for name in groups if name in done}
            once |= survey.run(joined, counter, "Joining sheets", polygons)
        crs = next((each.place.crs for each in sources.values() if each.place), "")
        totals = None
        if polygons and done:
            totals = ZoneTotals.of(polygons, once.values(), model.classes, crs)
        result = _result(done, totals, model.classes)

        def write_common(stage: Stage) -> None:
            with stage() as scratch:
                _write_tables(scratch, result, totals)
                if points and mosaic:
                    parts = [
                        (it.points or Objects.of(), sources[name].placed())
                        for name, it in done.items()
                    ]
                    counter.write_point_layer(scratch / MOSAIC_POINTS, parts)
            if out and model.options.overwrite and not totals:
                _remove_zone_tables(Path(out), survey.area)

        survey.finish(result, write_common)
    return result


def _remove_zone_tables(folder: Path, area: Zones | None) -> None:
    """An earlier run's totals would be read as this one's."""
    if (folder / ZONE_TOTALS).exists():
        for path in (folder / name for name in (ZONES, ZONE_TOTALS, ZONE_LAYER)):
            if not (area and path.resolve() in area.location.files):
                path.unlink(missing_ok=True)


def _result(
    done: Mapping[str, SceneCount], totals: ZoneTotals | None, classes: list[str]
) -> Counts:
    result = Counts({name: each.counts for name, each in done.items()})
    names = totals.zones.names if totals else []
    result.classes, result.zone_totals, result.covered = classes, [], []
    result.zones = {
        name: [(names[zone], row) for zone, row in zip(each.zones, each.in_zones, strict=True)]
        for name, each in done.items()
    }
    if totals:
        totals.warn()
        rows = np.flatnonzero(~np.isnan(totals.counts[:, 0]))
        result.zone_totals = [(names[row], totals.counts[row]) for row in rows]
        result.covered = totals.covered[rows].round(4).tolist()
    return result


def _write_tables(folder: Path, result: Counts, totals: ZoneTotals | None) -> None:
    classes = result.classes
    write_counts(folder / COUNTS, ["image"], (([name], it) for name, it in result.items()), classes)
    if totals:
        rows = (([image, zone], it) for image, on in result.zones.items() for zone, it in on)
        write_counts(folder / ZONES, ["image", "zone"], rows, classes)
        rows = (([zone], each) for zone, each in result.zone_totals)
        write_counts(folder / ZONE_TOTALS, ["zone"], rows, classes, covered=result.covered)
        totals.write_layer(folder / ZONE_LAYER)
