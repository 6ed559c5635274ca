"""What a dataset holds, and what is wrong with it."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.dota import tile_of
from rs_plugins.formats.drawing import write_pictures
from rs_plugins.formats.files import is_image, visible_files
from rs_plugins.formats.geometry import lengths_and_widths
from rs_plugins.formats.labels import Findings, Scene, classes_of
from rs_plugins.formats.layout import Dataset, read_dataset
from rs_plugins.formats.raster import Raster, open_raster

SAMPLE_PICTURES = 12
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    sides: dict[str, np.ndarray]
    """For each class as it is written, the ``(N, 2)`` lengths and widths of its objects."""
    findings: Findings


def for_each_scene(work: Callable[[Scene], _Result], scenes: Sequence[Scene]) -> list[_Result]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(work, scenes))


def decoded_digest(raster: Raster) -> bytes:
    """Of all the pixels. Reading them shows a damaged file."""
    digest, rows = (
        hashlib.sha256(b"%d" % raster.width),
        max(256, (1 << 23) // raster.width // 256 * 256),
    )
    for top in range(0, raster.height, rows):
        digest.update(raster.read((0, top, raster.width, min(top + rows, raster.height))).data)
    return digest.digest()


def note_odd_objects(scene: Scene, size: Sequence[int] | None, findings: Findings) -> None:
    objects = scene.labels.objects
    where = (
        scene.label_path if scene.label_path and scene.label_path.stem == scene.name else scene.name
    )
    flat = (objects.areas <= 1e-6) & (not objects.are_points)
    findings.note("Degenerate boxes, which have no area and can match nothing", where, flat.sum())
    if size:
        bounds = objects.bounds
        outside = ((bounds[:, 2:] < 0) | (bounds[:, :2] > size)).any(axis=1) & ~flat
        findings.note("Objects wholly outside their image", where, outside.sum())


def note_case_twins(scenes: Sequence[Scene], findings: Findings) -> None:
    chosen = {name.casefold(): name for name in classes_of(scenes)}
    for name in sorted({name for scene in scenes for name in scene.labels.classes}):
        if name != chosen[name.casefold()]:
            findings.note(
                "Class names that differ only by case, read as one class",
                f"{name!r} as {chosen[name.casefold()]!r}",
            )


def survey(path: Path) -> Survey:
    """Read everything, and stop at nothing. Labels with no images at all are checked alone."""
    findings = Findings(stop_at_fault=False)
    has_images = path.is_dir() and any(map(is_image, visible_files(path)))
    dataset = read_dataset(path, findings, need_images=has_images)

    def look(scene: Scene) -> tuple[tuple[int, int] | None, bytes | None]:
        with findings.catching():
            if scene.image:
                with open_raster(scene.image) as raster:
                    return (raster.width, raster.height), decoded_digest(raster)
        return None, None

    scenes = dataset.scenes
    looks = for_each_scene(look, scenes)
    sides: dict[str, list[np.ndarray]] = {}
    for scene, (size, _) in zip(scenes, looks, strict=True):
        note_odd_objects(scene, size, findings)
        if not scene.image and any(each for each, _ in looks[:100]):
            findings.note("Labelled images that are missing", scene.name)
        objects = scene.labels.objects
        measured = np.column_stack(lengths_and_widths(objects.points))
        for label, name in enumerate(scene.labels.classes):
            sides.setdefault(name, []).append(measured[objects.labels == label])
    note_case_twins(scenes, findings)
    _note_leaks(
        dataset,
        {scene.image: digest for scene, (_, digest) in zip(scenes, looks, strict=True)},
        findings,
    )
    return Survey(dataset, {name: np.concatenate(sides[name]) for name in sorted(sides)}, findings)


def _note_leaks(
    dataset: Dataset, digests: dict[Path | None, bytes | None], findings: Findings
) -> None:
    train, val = (dataset.splits.get(split, []) for split in ("train", "val"))
    seen = {digests[scene.image]: scene.name for scene in train if digests[scene.image]}
    tiled = {tile_of(scene.name).scene for scene in train} - {scene.name for scene in train}
    for scene in val:
        if twin := seen.get(digests[scene.image]):
            findings.note(
                "Images in both train and val, which flatter the score",
                f"val {scene.name} is train {twin}",
            )
        elif tile_of(scene.name).scene in tiled:
            findings.note("Images in val whose scene also has tiles in train", scene.name)
    if train and val:
        learnt = {name.casefold() for name in classes_of(train)}
        for name in classes_of(val):
            if name.casefold() not in learnt:
                findings.note("Classes in val that train lacks", name)


def draw_samples(scenes: Sequence[Scene], folder: Path) -> None:
    """Pictures of the labels on a few images, which between them show as many classes as can be."""
    classes = classes_of(scenes)
    candidates = list(
        {scene.name: scene for scene in scenes if scene.image and scene.labels.classes}.values()
    )
    if not candidates:
        raise InputError("There is nothing to draw: no image was found beside its labels.")
    unseen = {name for scene in candidates for name in scene.labels.classes}
    candidates = [
        candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))
    ]
    for _ in range(min(SAMPLE_PICTURES, len(candidates))):
        scene = candidates.pop(
            int(np.argmax([len(unseen.intersection(each.labels.classes)) for each in candidates]))
        )
        unseen -= set(scene.labels.classes)
        with open_raster(scene.image_path) as raster:
            write_pictures(folder, scene.name, raster, scene.objects(classes), classes)
