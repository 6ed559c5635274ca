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
from rs_plugins.formats.labels.layers import Layer, labels_on, read_layers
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
ESTIMATES, _CHECKED_MAP, _CHECKED_TABLE = "estimates.csv", "checked.gpkg", "checked.csv"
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


def remove_sample(folder: Path, record: SampleRecord) -> None:
    """Its files would otherwise pass for those of the sample that replaces it."""
    maps = (each for first in record.batches for each in _map_files(first))
    for name in (*files_of_plots(1, len(record.plots)), *maps, Path(ESTIMATES)):
        (folder / name).unlink(missing_ok=True)
    remove_training_labels(folder)


def remove_training_labels(folder: Path) -> None:
    for name in (_CHECKED_MAP, _CHECKED_TABLE):
        (folder / name).unlink(missing_ok=True)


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
        numbers = np.repeat([each.number for each in plots], list(map(len, found)))
        own = {"class": fields["class"], "plot": numbers}
        layers.write_layer(objects, "objects", shapes, own, crs, kind)
        about = dict(plot=[each.number for each in plots], checked=[False] * len(plots))
        layers.write_layer(outlines, "plots", _outlines(plots, parts, crs), about, crs)


def _in_label_file(path: Path, plot: Plot, findings: Findings) -> tuple[Labels, bool]:
    (entry,) = table.read(labelme.FORMAT, source := LabelFile(path, findings))
    ticks = source.json.get("checked"), (source.json.get("flags") or {}).get("checked")
    labels = entry.labels.moved(lambda points: points / _zoom_of(plot) + plot.shown[:2])
    return labels, any(map(is_flagged, ticks))


def _objects_layer(path: Path, findings: Findings) -> Layer:
    given = list(read_layers(LabelFile(path, findings)))
    own = [each for each in given if each.name == "objects" or len(given) == 1]
    if not own:
        raise InputError(f"{path} has no layer `objects`. Give the corrected layer that name.")
    findings.leave_out("Layers other than `objects`", path, len(given) - 1)
    return own[0]


def _drawn_on_map(
    path: Path, plots: Sequence[Plot], classes: Sequence[str], findings: Findings
) -> list[Labels]:
    """Each plot's features. Where images overlap, a feature stays with the image that gave it."""
    layer, image_of = _objects_layer(path, findings), {it.number: it.image for it in plots}
    nothing = [None] * len(layer.geometries)
    origins = np.array([image_of.get(each or 0, "") for each in layer.field("plot") or nothing])
    # With one class, nobody types it for each new point.
    names = [
        it or (classes[0] if len(classes) == 1 else None) for it in layer.field("class") or nothing
    ]
    # A feature's row goes in the place of its score, so that it is known in every image.
    layer = replace(layer, fields={"class": names, "score": range(len(names))})
    places = {Path(each.image): place for each in plots if (place := each.place)}
    on_images, inside = labels_on(layer, places, findings), []
    images: dict[int, set[str]] = {}
    for plot in plots:
        labels = on_images.get(Path(plot.image), Labels.of())
        rows, centres = labels.objects.scores.astype(int), labels.objects.centres
        # Only the image's own detections are moved onto it from beyond its edge.
        is_own = (origins[rows] == plot.image)[:, None]
        centres = np.where(is_own, labels.objects.centres_within(plot.size), centres)
        inside.append(labels.of_rows(holds := _holds(plot, centres)))
        for row in rows[holds].tolist():
            images.setdefault(row, set()).add(plot.image)
    for row, own in images.items():
        if len(own) > 1 and origins[row] not in own:
            raise InputError(
                f"{path}, feature {row + 1}: it lies in plots of {' and '.join(sorted(own))}. Give "
                "it the number of its plot, in the field `plot`."
            )
    owner = {row: origins[row] if len(own) > 1 else min(own) for row, own in images.items()}
    return [
        it.of_rows(np.array([owner[int(row)] == plot.image for row in it.objects.scores], bool))
        for plot, it in zip(plots, inside, strict=True)
    ]


def _in_maps(
    folder: Path, plots: Sequence[Plot], classes: Sequence[str], findings: Findings
) -> Iterator[tuple[Plot, Path, Labels, bool]]:
    """Of the plots that one run of `sample` added."""
    outlines, objects = (folder / each for each in _map_files(plots[0].number))
    ticked = set()
    for layer in read_layers(LabelFile(outlines, findings)) if outlines.exists() else ():
        pairs = zip(layer.field("plot") or (), layer.field("checked") or (), strict=False)
        ticked |= {number for number, tick in pairs if is_flagged(tick)}
    if objects.exists():
        for plot, labels in zip(
            plots, _drawn_on_map(objects, plots, classes, findings), strict=True
        ):
            yield plot, objects, labels, plot.number in ticked


def _holds(plot: Plot, centres: np.ndarray) -> np.ndarray:
    rows, outline = in_window(centres, plot.window), shapely.from_wkt(plot.outline)
    if not outline.equals(shapely.box(*plot.window)):
        rows[rows] = Region(np.array([outline])).holds(centres[rows])
    return rows


def _inside(labels: Labels, plot: Plot, path: Path, classes: Sequence[str]) -> Objects:
    labels = labels.of_rows(_holds(plot, labels.objects.centres_within(plot.size)))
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
        given += _in_maps(folder, plots[first - 1 : end - 1], classes, findings)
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
        layers.write_layer(folder / _CHECKED_MAP, "checked", shapes, {"class": names}, crs)
        return _CHECKED_MAP
    with (folder / _CHECKED_TABLE).open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(
            ["image", "class", *(f"{axis}{corner}" for corner in "1234" for axis in "xy")]
        )
        for plot, own in zip(plots, objects, strict=True):
            names = [*(classes[label] for label in own.labels), AREA_CLASSES[0]]
            quads = np.vstack([own.quads, upright_quads(np.array([plot.window]))]).round(2).tolist()
            for name, quad in zip(names, quads, strict=True):
                rows.writerow([layers.as_text(plot.image), layers.as_text(name), *quad])
    return _CHECKED_TABLE
