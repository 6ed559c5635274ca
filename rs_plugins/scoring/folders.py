"""Scoring a folder of detection files against labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.groups import RelatedImages
from rs_plugins.datasets.predictions import read_predictions
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import (
    LabelKind,
    LabelledImage,
    class_key,
    classes_of,
    label_kind,
)
from rs_plugins.formats.results.detections import Detections, task_files
from rs_plugins.formats.results.table import has_leaderboard_files, read_folder
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.finding import find_images
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.scoring.report import Report
from rs_plugins.scoring.uncertainty import cross_fitted, with_tally


def score_folder(
    detections: Path,
    labels: Path,
    protocol: str | None = None,
    iou_threshold: float = 0.5,
    task: int | None = None,
    forget_unpredicted: bool = False,
    with_thresholds: bool = False,
) -> Report:
    """Score the files. By default their format decides the protocol and DOTA's task.

    Task 1 files can also be scored as Task 2. ``with_thresholds`` adds precision and recall.
    """
    findings = Findings()
    found, task_of_files = None, 1
    if has_leaderboard_files(detections):
        found, task_of_files = read_folder(detections, task)
    protocol = protocol or ("xview" if found and not task_files(detections) else "dota-v1.0")
    rules = Protocol(protocol, iou_threshold, task or task_of_files, forget_unpredicted)
    dataset = read_dataset(labels, findings, need_images=False, protocol=protocol)
    if found is None:
        found = _predictions(detections, dataset, findings)
    if found is None:
        found = read_folder(detections, task)[0]
    scenes = _scenes_to_score(dataset, set(found.images))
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
    detected, found = found.classes, found.in_classes(classes)
    if len(found.objects) and not set(map(class_key, detected)) & set(map(class_key, classes)):
        raise InputError(
            f"None of the classes in {detections} ({', '.join(detected[:8])}) is in {labels} "
            f"({', '.join(classes[:8])}). Give them the same names."
        )
    by_image, nothing = found.by_image(), Objects.of()
    images = [
        (scene.labels.within(by_image.get(scene.name, nothing)), scene.objects(classes))
        for scene in scenes
    ]
    if (are_points := label_kind(scenes) is LabelKind.POINTS) or found.objects.are_points:
        raise InputError(
            f"{labels if are_points else detections} holds points, which have no overlap to score. "
            "`rs-plugins test MODEL --data DIR` scores a model on them by distance."
        )
    report = (rescore := partial(score, classes=found.classes, protocol=rules))(images)
    if not with_thresholds:
        return report
    kept = cross_fitted(images, report, RelatedImages(scenes, {}).groups(), rescore)
    return with_tally(report, map(rules.match, kept, (truth for _, truth in images)))


def _predictions(place: Path, dataset: Dataset, findings: Findings) -> Detections | None:
    # If two splits have an image of the same name, the one in val is used.
    scenes = [*dataset.scenes, *dataset.splits.get("val", ())]
    images = {scene.name: scene.image for scene in scenes}
    if not any(images.values()):
        beside = dataset.root.absolute().with_name("images")
        images |= find_images([beside]) if beside.is_dir() else {}
    return read_predictions(place, images, findings) if place.exists() else None


def _scenes_to_score(dataset: Dataset, detected: set[str]) -> Sequence[LabelledImage]:
    """The first split (``val`` first) that has every detected image, or else all that have any."""
    names = {split: {scene.name for scene in scenes} for split, scenes in dataset.splits.items()}
    if dataset.whole_scenes and detected <= dataset.whole_scenes.keys():
        return list(dataset.whole_scenes.values())
    for split in sorted(names, key=lambda split: split != "val"):
        if detected <= names[split]:
            return dataset.splits[split]
    touched = [dataset.splits[split] for split in names if detected & names[split]]
    return list({scene.name: scene for scenes in touched for scene in scenes}.values())
