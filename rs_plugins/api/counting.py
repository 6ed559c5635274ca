"""From image files to counts."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.api.jobs import Images, Run, model_for
from rs_plugins.api.loading import PathLike
from rs_plugins.errors import InputError
from rs_plugins.files.workspace import Workspace
from rs_plugins.formats.results.counts import write_counts, write_zones
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import DENSITY
from rs_plugins.inference.counting import DENSITIES, HEAT_MAPS, Counter, SceneCount
from rs_plugins.inference.model import Model
from rs_plugins.inference.sources import Opener
from rs_plugins.scenes.zones import Zones

COUNTS, ZONES, ZONE_TOTALS, ZONE_LAYER = "counts.csv", "zones.csv", "zone_totals.csv", "zones.gpkg"


class Counts(dict[str, np.ndarray]):
    """For each image, by its name, the count of each of ``classes``."""

    classes: list[str]
    zones: dict[str, list[tuple[str, np.ndarray]]]
    """For each image, the name and the counts of each zone that overlaps it."""
    zone_totals: list[tuple[str, np.ndarray]]
    """The same over all the images, with each piece of ground counted once."""


def count(
    model: Model | PathLike,
    images: Images,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    zones: PathLike | None = None,
    zone_field: str | None = None,
    points: bool = False,
    min_score: float | None = None,
    draw: bool = False,
    gsd: float | None = None,
    bands: Choice | None = None,
    area: PathLike | None = None,
    mosaic: bool = False,
    tile_size: int | None = None,
    tile_overlap: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    launcher: str = "none",
) -> Counts:
    """Count with a density model, or count the boxes that a detector would put in a map layer.

    The other arguments, and failures, are as for ``predict``.

    Args:
        zones: A GeoJSON, GeoPackage or shapefile of polygons to count in as well.
        zone_field: The field that names them.
        points: Also write a point for each object.
        draw: Also write heat maps.
    """
    run = Run(images, out, [DENSITIES, HEAT_MAPS], area, launcher)
    polygons = Zones(Path(zones), zone_field) if zones else None
    model = model_for(model, config, device, tile_size, tile_overlap)
    if points and model.card.kind == DENSITY:
        raise InputError("A density has no points. For --points, train points_quick.py.")
    opener = Opener(model.card.preprocessing, bands, gsd)
    sources = run.sources(opener, lambda source: polygons and source.placed(), mosaic)
    counter = Counter(model.card, polygons, min_score, None, draw, points)
    zoning = polygons and (polygons.identity, zone_field)
    tables = [COUNTS, *[ZONES, ZONE_TOTALS, ZONE_LAYER] * bool(polygons)]
    settings = "count", model.identity, zoning, min_score, draw, points, gsd, bands, mosaic
    run.claim(settings, [*map(Path, tables), *counter.files(sources)], overwrite)

    writing = replace(counter, stage=run.workspace.staged if run.workspace else None)
    done, failures = model.process(sources, writing, run.request("Counting"))
    run.failures |= failures
    result = Counts({name: each.counts for name, each in done.items()})
    names = polygons.names if polygons else []
    result.classes = model.classes
    result.zones = {
        name: [
            (names[zone], counts) for zone, counts in zip(each.zones, each.in_zones, strict=True)
        ]
        for name, each in done.items()
    }
    once = done
    if polygons and not mosaic and len(done) > 1:
        # Sheets that touch share objects, so they are counted again as one scene.
        groups = opener.mosaics({name: sources[name] for name in done})
        joined = {name: source for name, (source, sheets) in groups.items() if len(sheets) > 1}
        again, failures = model.process(joined, counter, run.request("Joining sheets", polygons))
        run.failures |= failures
        once = {name: done[name] for name in groups if name not in joined} | again
    totals = _zone_totals(once, names, len(model.classes))
    result.zone_totals = [
        pair for pair in zip(names, totals, strict=True) if not np.isnan(pair[1][0])
    ]
    crs = next((each.place.crs for each in sources.values() if each.place), "")
    run.finish(result, lambda workspace: _write_tables(workspace, result, polygons, totals, crs))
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
    workspace: Workspace, result: Counts, zones: Zones | None, totals: np.ndarray, crs: str
) -> None:
    classes = result.classes
    with workspace.staged() as scratch:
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
