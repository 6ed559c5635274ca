"""Reading every image of a dataset, to find damaged files and leaks between the splits."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rs_plugins.datasets.dataset import Dataset, ImageInfo
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import is_image, visible_files
from rs_plugins.formats.labels.dota import noted_resolution, tile_of
from rs_plugins.formats.labels.record import LabelledImage, class_key, classes_of
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.imagery.georeference import find_georeference
from rs_plugins.imagery.raster import Raster, open_raster

_PIXELS_AT_ONCE = 1 << 23
ImageInfos = Mapping[Path | None, ImageInfo]


def thread_map(work: Callable, items: Sequence) -> list:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(work, items))


def _digest(raster: Raster) -> bytes:
    """Hash the first three bands. A grey image hashes the same as its RGB copy."""
    digest = hashlib.sha256(b"%d" % raster.width)
    count = len(raster.layout.tagged)
    rows = max(256, _PIXELS_AT_ONCE // raster.width // count // 256 * 256)
    for top in range(0, raster.height, rows):
        window = 0, top, raster.width, min(top + rows, raster.height)
        values = raster.values(range(1, count + 1), window)
        if raster.palette is not None:
            values = raster.palette[values[0]].transpose(2, 0, 1)
        for band in values[[0, 0, 0] if len(values) < 3 else [0, 1, 2]].transpose(1, 0, 2):
            digest.update(np.ascontiguousarray(band).data)
    return digest.digest()


def inspect_images(scenes: Sequence[LabelledImage], findings: Findings) -> ImageInfos:
    """Read every image in full, which reveals damaged files, and note objects that look wrong."""

    def info(scene: LabelledImage) -> ImageInfo | None:
        with findings.catching(), open_raster(scene.image_path) as raster:
            place = find_georeference(scene.image_path)
            resolution = scene.labels.ground_resolution or noted_resolution(scene.image_path)
            resolution = resolution or (place.ground_resolution if place else None)
            size = raster.width, raster.height
            return ImageInfo(size, raster.layout, _digest(raster), place, resolution)
        return None

    distinct = list({scene.image: scene for scene in scenes if scene.image}.values())
    pairs = zip(distinct, thread_map(info, distinct), strict=True)
    infos = {scene.image: each for scene, each in pairs if each}
    for scene in scenes:
        _note_odd_objects(scene, infos.get(scene.image), findings)
    return infos


def _note_odd_objects(scene: LabelledImage, info: ImageInfo | None, findings: Findings) -> None:
    objects, path = scene.labels.objects, scene.label_path
    where = path if path and path.stem == scene.name else scene.name
    flat = (objects.areas <= 1e-6) & (not objects.are_points)
    findings.note("Degenerate boxes, which have no area and can match nothing", where, flat.sum())
    if info:
        bounds = objects.bounds
        outside = ((bounds[:, 2:] < 0) | (bounds[:, :2] > info.size)).any(axis=1) & ~flat
        findings.note("Objects wholly outside their image", where, outside.sum())


def _train_without(
    dataset: Dataset, split: str, held_out: Sequence[LabelledImage], findings: Findings
) -> Dataset:
    """Drop training images that duplicate a held-out image, or are tiles of the same scene."""
    infos, kept = dataset.infos, []
    by_digest = {infos[each.image].digest: each for each in held_out if each.image in infos}
    by_scene = {tile_of(each.name).scene: each for each in held_out}
    for scene in dataset.splits["train"]:
        duplicate = by_digest.get(infos[scene.image].digest) if scene.image in infos else None
        other = by_scene.get(tile_of(scene.name).scene)
        if duplicate:
            what = f"Training images that are also in {split}"
            findings.leave_out(what, f"{split} {duplicate.name} is train {scene.name}")
        elif other and any(tile_of(each.name).scene != each.name for each in (scene, other)):
            findings.leave_out(f"Training tiles of a scene that is in {split}", scene.name)
        else:
            kept.append(scene)
    return replace(dataset, splits={**dataset.splits, "train": kept})


def without_leaks(dataset: Dataset, findings: Findings, trainval: bool = False) -> Dataset:
    """Remove from ``train`` the images that are also in ``test`` or, unless ``trainval``, ``val``.

    The dataset must have ``train``, ``val`` and ``infos``.
    """
    val, infos = dataset.splits["val"], dataset.infos
    if not trainval and not _train_without(dataset, "val", val, Findings()).splits["train"]:
        findings.leave_out("Images in a val that holds all of train", "val", len(val))
        others = {name: part for name, part in dataset.splits.items() if name != "val"}
        dataset = replace(dataset, splits=others).with_validation()
        val = dataset.splits["val"]
    dataset = _train_without(dataset, "val", val, Findings() if trainval else findings)
    if trainval:
        train = [*dataset.splits["train"], *val]
        dataset = replace(dataset, splits={**dataset.splits, "train": train})
    # Test images that merely repeat val are skipped, or `trainval` would lose val again.
    val_digests = {infos[each.image].digest for each in val if each.image in infos}
    test = [
        each
        for each in dataset.splits.get("test", ())
        if each.image not in infos or infos[each.image].digest not in val_digests
    ]
    dataset = _train_without(dataset, "test", test, findings)
    learnt = set(map(class_key, classes_of(dataset.splits["train"])))
    for name in classes_of(dataset.splits["val"]):
        findings.note("Classes in val that train lacks", name, class_key(name) not in learnt)
    return dataset


@dataclass(frozen=True)
class DatasetCheck:
    dataset: Dataset
    summary: list[str]
    sides: dict[str, np.ndarray]
    """For each spelling of a class, the ``(N, 2)`` lengths and widths of its objects."""
    findings: Findings

    def table(self) -> list[list[str]]:
        header = ["class", "objects", "length (least / median / most)", "width", "length / width"]
        return [header, *([name, str(len(it)), *_ranges(it)] for name, it in self.sides.items())]


def _ranges(sides: np.ndarray) -> list[str]:
    def text(values: np.ndarray, digits: int) -> str:
        figures = np.percentile(values, [0, 50, 100]) if len(values) else ()
        return " / ".join(f"{value:.{digits}f}" for value in figures)

    solid = sides[sides[:, 1] > 0]
    return [text(sides[:, 0], 0), text(sides[:, 1], 0), text(solid[:, 0] / solid[:, 1], 1)]


def check_dataset(
    path: Path, labels: Path | None = None, protocol: str | None = None
) -> DatasetCheck:
    """Collect every fault instead of stopping at one. Labels may be checked without images."""
    findings = Findings(stop_at_fault=False)
    has_images = path.is_dir() and any(map(is_image, visible_files(path)))
    dataset = read_dataset(path, findings, has_images, labels, protocol)
    dataset = trained_on = replace(dataset, infos=inspect_images(dataset.scenes, findings))
    sides: dict[str, list[np.ndarray]] = {}
    for scene in dataset.scenes:
        is_missing = bool(dataset.infos and not scene.image)
        findings.note("Labelled images that are missing", scene.name, is_missing)
        objects = scene.labels.objects
        measured = np.column_stack(lengths_and_widths(objects.points))
        for label, name in enumerate(scene.labels.classes):
            sides.setdefault(name, []).append(measured[objects.labels == label])
    for image, info in dataset.infos.items():
        is_ambiguous = not info.layout.plain_choice and len(info.layout.tagged) > 3
        findings.note("Images whose bands must be chosen with --bands", image, is_ambiguous)
    # A dataset that cannot be split into train and val is still good for scoring.
    with suppress(InputError):
        trained_on = without_leaks(dataset.with_validation(), findings)
    by_class = {name: np.concatenate(sides[name]) for name in sorted(sides)}
    return DatasetCheck(dataset, trained_on.summary(findings.omissions), by_class, findings)
