"""From image files to counts."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rs_plugins.api.batches import Arrays, Batch
from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import Model, load_model
from rs_plugins.api.processes import join_group
from rs_plugins.api.progress import Progress
from rs_plugins.engine.counter import Counter
from rs_plugins.formats.density_files import HeatMap, density_geotiff, write_counts
from rs_plugins.formats.drawing import write_png
from rs_plugins.formats.files import find_images
from rs_plugins.formats.georeference import find_georeference, read_georeference
from rs_plugins.formats.layout import image_resolution
from rs_plugins.formats.outputs import staged
from rs_plugins.scenes.density import density_of
from rs_plugins.scenes.zones import Zones, density_in, objects_in

COUNTS, ZONES, DENSITIES, HEAT_MAPS = "counts.csv", "zones.csv", "density", "heat-maps"


class Counts(dict[str, np.ndarray]):
    """For each image, by its name, the count of each of ``classes``."""

    classes: list[str]
    zones: dict[str, list[tuple[str, np.ndarray]]]
    """For each image, the name and the counts of each zone that overlaps it."""


def count(
    model: Model | PathLike,
    images: Sequence[PathLike] | PathLike,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    zones: PathLike | None = None,
    min_score: float | None = None,
    draw: bool = False,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    tile_size: int | None = None,
    tile_overlap: int | None = None,
    overwrite: bool = False,
    launcher: str = "none",
) -> Counts:
    """Count with a density model, or count the boxes that a detector would put in a map layer.

    ``zones`` is a GeoJSON, GeoPackage or shapefile of polygons to count in as well, and ``draw``
    adds heat maps. The other arguments, and failures, are as for :func:`predict`.
    """
    places = list(map(Path, [images] if isinstance(images, str | Path) else images))
    paths = find_images(
        places, excluding=[Path(out, each) for each in (DENSITIES, HEAT_MAPS)] if out else []
    )
    areas = Zones(Path(zones)) if zones else None
    join_group(launcher)
    model = model if isinstance(model, Model) else load_model(model, config)
    job = _Job(
        model.with_tiles(tile_size, tile_overlap),
        Path(out) if out else None,
        areas,
        min_score,
        draw,
        gsd,
        bands,
    )
    progress = None
    if job.out:
        zoning = zones and (Path(zones).resolve(), Path(zones).stat().st_mtime_ns)
        settings = ("count", job.model.identity, zoning, min_score, draw, gsd, bands)
        progress = Progress(job.out, settings, places)
        progress.claim(job.files(list(paths)), overwrite)

    batch = Batch(paths, progress, shared=launcher != "none")
    done = batch.run("Counting", job.count_image)
    result = Counts({name: arrays["counts"] for name, arrays in done.items()})
    names = areas.names if areas else []
    result.classes = model.classes
    result.zones = {
        name: [
            (names[zone], counts)
            for zone, counts in zip(each["zones"], each["in_zones"], strict=True)
        ]
        for name, each in done.items()
    }
    if missed := set(range(len(names))).difference(
        *(each["zones"].tolist() for each in done.values())
    ):
        logging.getLogger(__name__).warning(
            f"{len(missed)} zones, such as {names[min(missed)]!r}, are on none of the "
            "images and have no count."
        )
    batch.finish(result, lambda: job.write_tables(result))
    return result


@dataclass(frozen=True)
class _Job:
    model: Model
    out: Path | None
    zones: Zones | None
    min_score: float | None
    draw: bool
    gsd: float | None
    bands: Sequence[int] | None

    def files(self, names: Sequence[str]) -> list[Path]:
        files = [Path(COUNTS), *(Path(DENSITIES, f"{name}.tif") for name in names)]
        files += [Path(HEAT_MAPS, f"{name}.png") for name in names if self.draw]
        return files + [Path(ZONES)] * bool(self.zones)

    def count_image(self, path: Path, advance: Callable[[float], object]) -> Arrays:
        classes, runner = self.model.classes, self.model.scene_model
        place = read_georeference(path) if self.zones else find_georeference(path)
        zones, shapes = (
            self.zones.on(place)
            if self.zones and place
            else (np.empty(0, int), np.empty(0, object))
        )
        counts, in_zones = np.zeros(len(classes)), np.zeros((len(zones), len(classes)))
        with (
            staged(self.out) if self.out else nullcontext() as scratch,
            runner.opened(path, self.bands) as scene,
            ExitStack() as files,
        ):
            if isinstance(runner, Counter):
                density = runner.density(scene, self.gsd or image_resolution(path), advance)
            else:
                found = self.model.detect(path, gsd=self.gsd, bands=self.bands, advance=advance)
                found = self.model.confident(found, self.min_score)
                density, in_zones = (
                    density_of(found, len(classes), scene),
                    objects_in(shapes, found, len(classes)),
                )

            readers = []
            if scratch and place:
                (scratch / DENSITIES).mkdir()
                target = scratch / DENSITIES / f"{path.stem}.tif"
                readers.append(
                    files.enter_context(
                        density_geotiff(target, place, density.cell, density.shape, classes)
                    )
                )
            if scratch and self.draw:
                readers.append((heat := HeatMap(scene, density.cell, density.shape)).add)
            for piece in density.pieces:
                counts += piece.density.sum(axis=(1, 2), dtype=np.float64)
                if len(zones) and isinstance(runner, Counter):
                    in_zones += density_in(shapes, piece, density.cell, (scene.width, scene.height))
                for read in readers:
                    read(*piece)
            if scratch and self.draw:
                write_png(scratch / HEAT_MAPS / f"{path.stem}.png", heat.picture(counts, classes))
        return dict(counts=counts, zones=zones, in_zones=in_zones)

    def write_tables(self, result: Counts) -> None:
        assert self.out
        with staged(self.out) as scratch:
            write_counts(
                scratch / COUNTS,
                ["image"],
                (([name], each) for name, each in result.items()),
                result.classes,
            )
            if self.zones:
                rows = (
                    ([image, zone], counts)
                    for image, zones in result.zones.items()
                    for zone, counts in zones
                )
                write_counts(scratch / ZONES, ["image", "zone"], rows, result.classes)
