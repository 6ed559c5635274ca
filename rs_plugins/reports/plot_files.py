"""The pictures and labels of a sample's plots, and what a person has corrected in them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels import labelme, table
from rs_plugins.formats.labels.label_file import LabelFile
from rs_plugins.formats.labels.layers import labels_on, read_layers
from rs_plugins.formats.labels.record import AREA_CLASSES, Labels, is_flagged, matching_name
from rs_plugins.formats.results import layers
from rs_plugins.formats.results.samples import Plot, SampleRecord, plot_name
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.imagery.drawing import draw_objects, with_captions, write_png
from rs_plugins.imagery.georeference import reprojected
from rs_plugins.imagery.scene import inside_shape, zoomed_size
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.base import Task
from rs_plugins.inference.tasks.detection import BoxTask
from rs_plugins.tiling.plots import in_window
from rs_plugins.tiling.regions import Region

PICTURES, LABELS, MAPS = "pictures", "labels", "maps"
_PICTURE_SIDE = 1200
# A mark that has moved by less than this many pixels has only been saved again.
_UNMOVED = 0.2


def files_of_plots(first: int, last: int) -> list[Path]:
    kinds = (PICTURES, "png"), (LABELS, "png"), (LABELS, "json")
    own = (
        Path(folder, f"{plot_name(it)}.{end}")
        for it in range(first, last + 1)
        for folder, end in kinds
    )
    return [*own, *_map_files(first)]


def _map_files(first: int) -> tuple[Path, Path]:
    return Path(MAPS, f"plots_from_{first}.gpkg"), Path(MAPS, f"objects_from_{first}.gpkg")


def _zoom_of(plot: Plot) -> float:
    """A whole number where it enlarges."""
    zoom = _PICTURE_SIDE / np.subtract(plot.shown[2:], plot.shown[:2]).max()
    return float(zoom if zoom < 1 else min(zoom // 1, 8))


def write_plot(
    folder: Path, plot: Plot, source: SceneSource, found: Objects, classes: Sequence[str]
) -> None:
    """A picture with numbered marks, and a bare one with the marks as LabelMe's labels."""
    zoom, corner = _zoom_of(plot), np.array(plot.shown[:2])
    size = zoomed_size(plot.shown, zoom)
    with source.open() as scene:
        image = scene.picture(plot.shown, zoom)
    outline = shapely.transform(shapely.from_wkt(plot.outline), lambda it: (it - corner) * zoom)
    image = np.where(inside_shape(outline, (0, 0, *size))[..., None], image, image // 2)
    # In reading order, band by band, so that a person can follow the numbers.
    found = found.shifted(*-corner).scaled(zoom)
    found = found[np.lexsort([found.centres[:, 0], found.centres[:, 1] // (size[1] / 8)])]
    write_png(bare := folder / LABELS / f"{plot.name}.png", image, is_result=True)
    labelme.write_predictions(
        bare.with_suffix(".json"), bare.name, size, found, classes, False, dict(checked=False)
    )
    ranks = [(found.labels[: row + 1] == label).sum() for row, label in enumerate(found.labels)]
    marked = with_captions(image, found, list(map(str, ranks)))
    # The legend gets a strip of its own, so that it hides no object.
    marked = np.pad(marked, [(0, 0), (left := size[0] // 5, 0), (0, 0)])
    resolution = source.resolution and source.resolution / zoom
    marked = draw_objects(marked, found.shifted(left, 0), classes, resolution=resolution)
    write_png(folder / PICTURES / f"{plot.name}.png", marked, is_result=True)


def _parts(plots: Sequence[Plot], objects: Sequence[Objects]) -> list[layers.Part] | None:
    """None unless all the plots are on a map."""
    parts = [layers.Part(own, it.place) for it, own in zip(plots, objects, strict=True) if it.place]
    return parts if len(parts) == len(plots) else None


def _outlines(plots: Sequence[Plot], parts: Sequence[layers.Part], crs: str) -> np.ndarray:
    shapes = []
    for plot, (_, place, _) in zip(plots, parts, strict=True):
        shape = shapely.transform(shapely.from_wkt(plot.outline), place.to_map)
        shapes.append(shapely.transform(shape, partial(reprojected, source=place.crs, target=crs)))
    return np.array(shapes)


def write_maps(folder: Path, plots: Sequence[Plot], found: Sequence[Objects], task: Task) -> None:
    if parts := _parts(plots, found):
        (folder / MAPS).mkdir()
        outlines, objects = (folder / each for each in _map_files(plots[0].number))
        shapes, fields, crs = layers.on_map(parts, task.card.classes)
        kind = "Polygon" if isinstance(task, BoxTask) else "Point"
        layers.write_layer(objects, "objects", shapes, {"class": fields["class"]}, crs, kind)
        about = dict(plot=[each.number for each in plots], checked=[False] * len(plots))
        layers.write_layer(outlines, "plots", _outlines(plots, parts, crs), about, crs)


def _in_label_file(path: Path, plot: Plot, findings: Findings) -> tuple[Labels, bool]:
    (entry,) = table.read(labelme.FORMAT, source := LabelFile(path, findings))
    ticks = source.json.get("checked"), (source.json.get("flags") or {}).get("checked")
    labels = entry.labels.moved(lambda points: points / _zoom_of(plot) + plot.shown[:2])
    return labels, any(map(is_flagged, ticks))


def _in_maps(
    folder: Path, first: int, plots: Sequence[Plot], default: str | None, findings: Findings
) -> Iterator[tuple[Plot, Path, Labels, bool]]:
    outlines, objects = (folder / each for each in _map_files(first))
    if not objects.exists():
        return
    ticked = {
        number
        for layer in (read_layers(LabelFile(outlines, findings)) if outlines.exists() else ())
        for number, tick in zip(
            layer.field("plot") or (), layer.field("checked") or (), strict=False
        )
        if is_flagged(tick)
    }
    places, drawn = {Path(each.image): each.place for each in plots if each.place}, []
    for layer in read_layers(LabelFile(objects, findings)):
        # With one class, nobody types it for each new point.
        given = layer.field("class") or [None] * len(layer.geometries)
        layer = replace(layer, fields={"class": [each or default for each in given]})
        drawn.append(labels_on(layer, places, findings))
    for plot in plots:
        own = [each.get(Path(plot.image), Labels.of()) for each in drawn or [{}]]
        yield plot, objects, Labels.joined(own), plot.number in ticked


def _inside(labels: Labels, plot: Plot, path: Path, classes: Sequence[str]) -> Objects:
    centres = labels.objects.centres_within(plot.size)
    rows, outline = in_window(centres, plot.window), shapely.from_wkt(plot.outline)
    if not outline.equals(shapely.box(*plot.window)):
        rows &= Region(np.array([outline])).holds(centres)
    labels = labels.of_rows(rows)
    names = [matching_name(classes, each) for each in labels.classes]
    if unknown := set(names) - set(classes):
        raise InputError(
            f"{path}: plot {plot.number} has a {min(unknown)!r}, which is no class of the model. "
            f"Its classes are {', '.join(classes)}."
        )
    return labels.objects.relabelled(names, classes)


def _differ(objects: Objects, plot: Plot) -> bool:
    from scipy.spatial import KDTree

    marks = np.column_stack([objects.labels, objects.centres_within(plot.size)])
    if len(marks) != len(plot.marks) or not len(marks):
        return len(marks) != len(plot.marks)
    return bool(KDTree(marks).query(plot.marks)[0].max() > _UNMOVED)


def corrected_plots(folder: Path, record: SampleRecord, findings: Findings) -> dict[int, Objects]:
    """By number, the objects of each plot whose labels have been changed or ticked as checked."""
    classes, plots = record.classes, record.plots
    given = [
        (plot, path, *_in_label_file(path, plot, findings))
        for plot in plots
        if (path := folder / LABELS / f"{plot.name}.json").exists()
    ]
    for first, end in zip(record.batches, [*record.batches[1:], len(plots) + 1], strict=True):
        default = classes[0] if len(classes) == 1 else None
        given += _in_maps(folder, first, plots[first - 1 : end - 1], default, findings)
    corrected: dict[int, Objects] = {}
    for plot, path, labels, is_ticked in given:
        objects = _inside(labels, plot, path, classes)
        if is_ticked or _differ(objects, plot):
            earlier = corrected.setdefault(plot.number, objects)
            if (earlier.counts(len(classes)) != objects.counts(len(classes))).any():
                raise InputError(
                    f"Plot {plot.number} is corrected in {folder / LABELS} and in {path}, to "
                    "different counts. Make them agree, or delete its file of labels."
                )
    return corrected


def write_training_labels(
    folder: Path, plots: Sequence[Plot], objects: Sequence[Objects], classes: Sequence[str]
) -> str:
    """Labels of the original images, in which each plot is a labelled area. Returns their file."""
    if parts := _parts(plots, objects):
        shapes, fields, crs = layers.on_map(parts, classes)
        names = [*fields["class"], *[AREA_CLASSES[0]] * len(plots)]
        shapes = np.append(shapes, _outlines(plots, parts, crs))
        layers.write_layer(folder / "checked.gpkg", "checked", shapes, {"class": names}, crs)
        return "checked.gpkg"
    with (folder / "checked.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(
            ["image", "class", *(f"{axis}{corner}" for corner in "1234" for axis in "xy")]
        )
        for plot, own in zip(plots, objects, strict=True):
            names = [*(classes[label] for label in own.labels), AREA_CLASSES[0]]
            quads = np.vstack([own.quads, upright_quads(np.array([plot.window]))]).round(2).tolist()
            for name, quad in zip(names, quads, strict=True):
                rows.writerow([layers.as_text(plot.image), layers.as_text(name), *quad])
    return "checked.csv"
