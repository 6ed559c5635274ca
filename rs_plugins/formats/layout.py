"""Reads a dataset's labels, in whatever format, paired with its images."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats import dota
from rs_plugins.formats.geometry import cross_themselves, untangled
from rs_plugins.formats.georeference import find_georeference
from rs_plugins.formats.inventory import UNSPLIT, Inventory
from rs_plugins.formats.label_collections import LabelCollections
from rs_plugins.formats.label_files import LabelFiles
from rs_plugins.formats.labels import Findings, Scene


@dataclass(frozen=True)
class Dataset:
    root: Path
    splits: dict[str, list[Scene]]
    """Under train, val, trainval, test and ``UNSPLIT``: those that have labels."""
    whole_scenes: dict[str, Scene]
    """Where the images are a splitter's tiles: the labels of the scenes that they came from."""

    @property
    def scenes(self) -> list[Scene]:
        return [scene for scenes in self.splits.values() for scene in scenes]


def read_dataset(path: Path, findings: Findings, need_images: bool = True) -> Dataset:
    """Read a folder, or one label file and the images near it.

    Without ``need_images``, labels whose image is missing are read too.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a folder that holds images and labels.")
    inventory = Inventory(path)
    files = LabelFiles(inventory, findings, need_images)
    splits = {} if files.are_certain else LabelCollections(inventory, findings, need_images).read()
    splits = splits or files.read()
    if not splits and not findings.faults:
        raise InputError(
            f"{path} holds no label files that belong to its images. Each image needs "
            "<its name>.txt (DOTA, YOLO) or .xml (VOC, DIOR-R, HRSC2016, roLabelImg), or else a "
            "COCO, xView, GeoJSON or GeoPackage file must cover it."
        )
    used = {scene.image for scenes in splits.values() for scene in scenes}
    for split, images in inventory.images.items() if splits and not inventory.chosen else ():
        # Test sets have no labels, and pictures beside the splits are seldom data.
        if split not in ("test", UNSPLIT) and used.isdisjoint(images.values()):
            folder = next(iter(images.values())).parent
            findings.note("Images left out, as their folder has no labels", folder, len(images))
    splits = {split: _tidied(scenes, findings) for split, scenes in splits.items()}
    splits = inventory.by_lists(splits, findings)
    if "train" in splits and UNSPLIT in splits:
        named = {scene.name for split in splits if split for scene in splits[split]}
        for scene in splits.pop(UNSPLIT):
            if scene.name not in named:
                findings.note("Labelled images in no split's folder, left out", scene.name)
    return Dataset(inventory.root, splits, files.whole_scenes)


def _tidied(scenes: list[Scene], findings: Findings) -> list[Scene]:
    """With every outline clockwise. All at once, since most scenes have few objects."""
    points = np.concatenate([scene.labels.objects.points for scene in scenes])
    ends = np.cumsum([len(scene.labels.objects) for scene in scenes])[:-1]
    crossings, outlines = (np.split(each(points), ends) for each in (cross_themselves, untangled))
    tidied = []
    for scene, crossed, corners in zip(scenes, crossings, outlines, strict=True):
        findings.note(
            "Objects whose corners crossed, now put in order",
            scene.label_path,
            np.count_nonzero(crossed),
        )
        labels = replace(scene.labels, objects=scene.labels.objects.at(corners))
        tidied.append(replace(scene, labels=labels))
    return tidied


def read_scenes(path: Path, need_images: bool = True) -> list[Scene]:
    """Every labelled split as one. Oddities are logged."""
    findings = Findings()
    scenes = read_dataset(path, findings, need_images).scenes
    findings.log()
    return scenes


def scene_resolution(scene: Scene) -> float | None:
    """Metres a pixel, from the labels or else from the image."""
    return scene.labels.ground_resolution or image_resolution(scene.image_path)


def image_resolution(image: Path) -> float | None:
    """From the ``gsd:`` of its file in DOTA's layout, or else from its georeferencing."""
    for folder in image.absolute().parents[:3]:
        for labels in ("", "labelTxt", "labelTxt-v1.0", "labelTxt-v1.5", "labelTxt-v2.0", "meta"):
            path = folder / labels / f"{image.stem}.txt"
            if path.is_file() and (metres := dota.read_resolution(path)):
                return metres
    place = find_georeference(image)
    return place.ground_resolution if place else None
