"""Scoring a folder of detection files against labels."""

from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.formats.detection_folders import read_folder
from rs_plugins.formats.detections import task_files
from rs_plugins.formats.dota import tile_of
from rs_plugins.formats.labels import Findings, Scene, classes_of
from rs_plugins.formats.layout import Dataset, read_dataset
from rs_plugins.formats.objects import Objects
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.scoring.report import Report


def score_folder(
    detections: Path,
    labels: Path,
    protocol: str | None = None,
    iou_threshold: float = 0.5,
    task: int | None = None,
    forget_unpredicted: bool = False,
) -> Report:
    """By default the files decide the protocol and task. Task 1's files also serve for Task 2."""
    found, task_of_files = read_folder(detections, task)
    protocol = protocol or ("dota-v1.0" if task_files(detections) else "xview")
    rules = Protocol(protocol, iou_threshold, task or task_of_files, forget_unpredicted)
    findings = Findings()
    scenes = _scenes_to_score(read_dataset(labels, findings, need_images=False), set(found.images))
    findings.log()
    if unknown := sorted(set(found.images) - {scene.name for scene in scenes}):
        remedy = (
            "These are tiles: run `rs-plugins merge` first."
            if tile_of(unknown[0]).scene != unknown[0]
            else "Give the labels of the same images; one with no objects needs an empty file."
        )
        raise InputError(
            f"{detections} has detections on {len(unknown)} images that {labels} does not label: "
            f"{', '.join(unknown[:5])}. {remedy}"
        )
    classes = classes_of(scenes)
    if not classes:
        raise InputError(f"{labels} holds no objects to find.")
    found = found.in_classes(classes)
    by_image, nothing = found.by_image(), Objects.of()
    images = [(by_image.get(scene.name, nothing), scene.objects(classes)) for scene in scenes]
    return score(images, found.classes, rules)


def _scenes_to_score(dataset: Dataset, detected: set[str]) -> list[Scene]:
    """Of a dataset with splits, those that the detections are on; ``val`` if it has them all."""
    names = {split: {scene.name for scene in scenes} for split, scenes in dataset.splits.items()}
    if dataset.whole_scenes and detected <= dataset.whole_scenes.keys():
        return list(dataset.whole_scenes.values())
    for split in sorted(names, key=lambda split: split != "val"):
        if detected <= names[split]:
            return dataset.splits[split]
    touched = [split for split in names if detected & names[split]]
    return list(
        {scene.name: scene for split in touched for scene in dataset.splits[split]}.values()
    )
