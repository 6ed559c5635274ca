"""Writing a dataset again in another label format."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats import coco, dota, yolo
from rs_plugins.formats.inventory import UNSPLIT
from rs_plugins.formats.labels import Findings, Scene, classes_of
from rs_plugins.formats.layout import read_dataset
from rs_plugins.formats.outputs import staged
from rs_plugins.formats.raster import image_size
from rs_plugins.formats.survey import note_case_twins


def convert(source: Path, target: str, out: Path, findings: Findings) -> list[Scene]:
    """Write the labels as ``dota``, ``yolo-obb`` or ``coco``, beside copies of the images."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists, and is not empty. Choose another --out.")
    dataset = read_dataset(source, findings)
    classes, splits = classes_of(dataset.scenes), dataset.splits
    note_case_twins(dataset.scenes, findings)
    if "train" not in splits:
        splits = {
            "train" if split == UNSPLIT else split: scenes for split, scenes in splits.items()
        }
    with staged(out) as scratch:
        for split, scenes in splits.items():
            images = _WRITERS[target](scratch, split, scenes, classes, findings)
            images.mkdir(parents=True, exist_ok=True)
            for scene in scenes:
                shutil.copyfile(scene.image_path, images / scene.image_path.name)
        if target == "yolo-obb":
            yolo.write_manifest(
                scratch / "data.yaml", classes, [split for split in splits if split]
            )
    return dataset.scenes


def _folder(*parts: Path | str) -> Path:
    Path(*parts).mkdir(parents=True, exist_ok=True)
    return Path(*parts)


def _as_dota(
    root: Path, split: str, scenes: Sequence[Scene], classes: list[str], findings: Findings
) -> Path:
    folder = _folder(root, split, "labelTxt")
    for scene in scenes:
        labels = replace(scene.labels, objects=scene.objects(classes), classes=tuple(classes))
        dota.write_labels(folder / f"{scene.name}.txt", labels)
    return root / split / "images"


def _as_yolo(
    root: Path, split: str, scenes: Sequence[Scene], classes: list[str], findings: Findings
) -> Path:
    folder = _folder(root, "labels", split)
    for scene in scenes:
        objects, size = scene.objects(classes), image_size(scene.image_path)
        yolo.write_labels(folder / f"{scene.name}.txt", objects.quads, objects.labels, size)
        findings.note(
            "Difficult objects made ordinary, as YOLO has no such flag",
            scene.name,
            objects.difficult.sum(),
        )
        findings.note(
            "Objects that reach outside their image, which some YOLO trainers refuse",
            scene.name,
            np.any((objects.points < 0) | (objects.points > size), axis=(1, 2)).sum(),
        )
    return root / "images" / split


def _as_coco(
    root: Path, split: str, scenes: Sequence[Scene], classes: list[str], findings: Findings
) -> Path:
    sizes = [image_size(scene.image_path) for scene in scenes]
    coco.write_scenes(
        _folder(root, "annotations") / f"instances_{split}.json", scenes, sizes, classes
    )
    return root / "images" / split


_WRITERS = {"dota": _as_dota, "yolo-obb": _as_yolo, "coco": _as_coco}
