"""Detections on a splitter's tiles, merged into scenes as DOTA's devkit does it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import locked, refuse_to_replace, staged
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.results import xview
from rs_plugins.formats.results.detections import Detections, task_files, write_detections
from rs_plugins.formats.results.table import read_folder
from rs_plugins.geometry.fusion import weighted_box_fusion
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import nms

MERGE_IOU = 0.1


def merge(
    runs: Sequence[Detections], iou_threshold: float = MERGE_IOU, voting: bool = False
) -> Detections:
    """Move tiles' detections into their scenes, and suppress within each scene and class.

    Several runs are pooled, or with ``voting`` are each merged and then fused.
    """
    classes: list[str] = []
    for run in runs:
        classes = run.in_classes(classes).classes
    runs = [_in_scenes(run.in_classes(classes)) for run in runs]
    if voting:
        runs = [_suppressed(run, iou_threshold) for run in runs]
    elif len(runs) == 1:
        return _suppressed(runs[0], iou_threshold)
    scenes, nothing = [run.by_image() for run in runs], Objects.of()
    combine = weighted_box_fusion if voting else Objects.joined
    combined = {
        name: combine([each.get(name, nothing) for each in scenes])
        for name in sorted(set().union(*scenes))
    }
    found = Detections.of(combined, classes)
    return _suppressed(
        replace(found, objects=found.objects.at(found.objects.quads.round(4))), iou_threshold
    )


def _in_scenes(found: Detections) -> Detections:
    tiles = [tile_of(name) for name in found.images]
    places = np.array([tile[1:] for tile in tiles], np.float64).reshape(-1, 3)[found.image_of]
    moved = found.objects.at((found.objects.quads + np.tile(places[:, :2], 4)) / places[:, 2:])
    return replace(found, objects=moved).renamed([tile.scene for tile in tiles])


def _suppressed(found: Detections, iou_threshold: float) -> Detections:
    groups = found.image_of * len(found.classes) + found.objects.labels
    rows = nms(found.objects.quads, found.objects.scores, iou_threshold, groups)
    return found[rows[np.argsort(found.image_of[rows], kind="stable")]]


def merge_folders(
    folders: Sequence[Path],
    out: Path,
    iou_threshold: float = MERGE_IOU,
    voting: bool = False,
    overwrite: bool = False,
) -> Detections:
    """Merge the files of some folders, and write the result in the same format."""
    if any(out.resolve() == folder.resolve() for folder in folders):
        raise InputError(f"{out} is one of the folders to merge. Choose another --out.")
    earlier = [path for files in task_files(out).values() for path in files.values()]
    earlier += xview.detection_files(out).values()
    if not overwrite:
        refuse_to_replace(earlier, "Choose another --out, or pass --overwrite.")
    # Each task is merged on its own, if a folder has the files of both.
    tasks = {task for folder in folders for task in task_files(folder)}
    if tasks and any(task_files(folder).keys() != tasks for folder in folders):
        odd = next(folder for folder in folders if task_files(folder).keys() != tasks)
        raise InputError(f"{odd} lacks the kind of Task files that the other folders hold.")
    with locked(out), staged(out) as scratch:
        for task in sorted(tasks, reverse=True) or [2]:
            found = merge([read_folder(each, task)[0] for each in folders], iou_threshold, voting)
            if tasks:
                write_detections(scratch, found, task)
            else:
                for name, objects in found.by_image().items():
                    xview.write_detections(scratch / f"{name}.tif.txt", objects, found.classes)
        written = {out / path.name for path in scratch.iterdir()}
    for path in set(earlier) - written:
        path.unlink()
    return found
