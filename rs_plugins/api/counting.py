"""From image files to counts."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins.api.loading import PathLike
from rs_plugins.api.survey import ImagePaths, Survey, takes_options
from rs_plugins.files.outputs import Stage
from rs_plugins.formats.results.counts import write_counts, write_zones
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.reports.count_files import DENSITIES, HEAT_MAPS, SceneCount, SceneCounter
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
    polygons = Zones(Path(zones), zone_field) if zones else None
    survey = Survey(model, images, out, [DENSITIES, HEAT_MAPS], area, Options(**options))
    model = survey.model
    if points or model.options.tta or model.options.scales:
        model.task.as_detector()
    sources = survey.sources(bool(polygons), mosaic)
    counter = SceneCounter(model.task, polygons, None, draw, points)
    tables = [COUNTS, *[ZONES, ZONE_TOTALS, ZONE_LAYER] * bool(polygons)]
    settings = "count", polygons and polygons.location.state, zone_field, draw, points, mosaic
    survey.claim(settings, [*map(Path, tables), *counter.files(sources)])
    writing = replace(counter, stage=survey.workspace.staged if survey.workspace else None)
    once = done = survey.run(sources, writing, "Counting")
    result = Counts({name: each.counts for name, each in done.items()})
    names = polygons.names if polygons else []
    result.classes = model.classes
    result.zones = {
        name: [(names[zone], row) for zone, row in zip(each.zones, each.in_zones, strict=True)]
        for name, each in done.items()
    }
    if polygons and not mosaic and len(done) > 1:
        # Sheets that touch share objects, so they are counted again as one scene.
        groups = model.opener.mosaics({name: sources[name] for name in done})
        joined = {name: source for name, source in groups.items() if name not in done}
        once = {name: done[name] for name in groups if name in done}
        once |= survey.run(joined, counter, "Joining sheets", polygons)
    totals = _zone_totals(once, names, len(model.classes))
    result.zone_totals = [
        pair for pair in zip(names, totals, strict=True) if not np.isnan(pair[1][0])
    ]
    crs = next((each.place.crs for each in sources.values() if each.place), "")
    survey.finish(result, lambda stage: _write_tables(stage, result, polygons, totals, crs))
    return result


def _zone_totals(scenes: Mapping[str, SceneCount], names: list[str], classes: int) -> np.ndarray:
    """Not a number for a zone that is on no scene."""
    totals, seen = np.zeros((len(names), classes)), np.zeros(len(names), bool)
    for each in scenes.values():
        totals[each.zones] += each.in_zones
        seen[each.zones] = True
    if not seen.all():
        logging.getLogger(__name__).warning(
            f"{(~seen).sum()} zones, such as {names[seen.argmin()]!r}, are on none of the images "
            "and have no count."
        )
    return np.where(seen[:, None], totals, np.nan)


def _write_tables(
    stage: Stage, result: Counts, zones: Zones | None, totals: np.ndarray, crs: str
) -> None:
    classes = result.classes
    with stage() as scratch:
        write_counts(
            scratch / COUNTS, ["image"], (([name], each) for name, each in result.items()), classes
        )
        if zones:
            rows = (
                ([image, zone], each) for image, on in result.zones.items() for zone, each in on
            )
            write_counts(scratch / ZONES, ["image", "zone"], rows, classes)
            rows = (([zone], each) for zone, each in result.zone_totals)
            write_counts(scratch / ZONE_TOTALS, ["zone"], rows, classes)
            crs = zones.layers[0].crs or crs
            write_zones(scratch / ZONE_LAYER, zones.in_crs(crs), zones.names, totals, classes, crs)
