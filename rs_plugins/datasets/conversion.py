"""Writing a dataset again in another label format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.datasets.dataset import UNSPLIT
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels import coco, dota, manifest, yolo
from rs_plugins.formats.labels.record import LabelledImage, classes_of
from rs_plugins.imagery.copying import copy_image
from rs_plugins.imagery.exif import ExifFrame

Scenes = Sequence[LabelledImage]


def convert(
    source: Path, target: str, out: Path, findings: Findings, labels: Path | None = None
) -> list[LabelledImage]:
    """Write the labels as ``dota``, ``yolo-obb`` or ``coco``, beside copies of the images."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists, and is not empty. Choose another --out.")
    dataset = read_dataset(source, findings, labels=labels)
    classes, splits = classes_of(dataset.scenes), dict(dataset.splits)
    if "train" not in splits and UNSPLIT in splits:
        splits = dict(train=splits.pop(UNSPLIT), **splits)
    with staged(out) as scratch:
        for split, scenes in splits.items():
            parts = (split, "images") if target == "dota" else ("images", split)
            copies = [_copied(scene, _folder(scratch, *parts), findings) for scene in scenes]
            _WRITERS[target](scratch, split, copies, classes, findings)
        if target == "yolo-obb":
            manifest.write_manifest(scratch / "data.yaml", classes, list(splits))
    return dataset.scenes


def _folder(*parts: Path | str) -> Path:
    Path(*parts).mkdir(parents=True, exist_ok=True)
    return Path(*parts)


def _copied(scene: LabelledImage, folder: Path, findings: Findings) -> LabelledImage:
    is_partial = scene.labels.area is not None or scene.labels.holes is not None
    findings.note(
        "Partly labelled images, whose other parts are made no-data", scene.name, is_partial
    )
    part = scene.labels.labelled_part if is_partial else None
    return replace(scene, image=copy_image(scene.image_path, folder, scene.name, part))


def _as_dota(
    root: Path, split: str, scenes: Scenes, classes: list[str], findings: Findings
) -> None:
    folder = _folder(root, split, "labelTxt")
    for scene in scenes:
        labels = replace(scene.labels, objects=scene.objects(classes), classes=tuple(classes))
        dota.write_labels(folder / f"{scene.name}.txt", labels)


def _as_yolo(
    root: Path, split: str, scenes: Scenes, classes: list[str], findings: Findings
) -> None:
    folder = _folder(root, "labels", split)
    for scene in scenes:
        frame = ExifFrame(scene.image_path)
        objects = frame.as_shown(scene.objects(classes))
        yolo.write(folder / f"{scene.name}.txt", objects, frame.shown)
        findings.note(
            "Difficult objects made ordinary, as YOLO has no such flag",
            scene.name,
            objects.difficult.sum(),
        )
        findings.note(
            "Objects that reach outside their image, which some YOLO trainers refuse",
            scene.name,
            np.any((objects.points < 0) | (objects.points > frame.shown), axis=(1, 2)).sum(),
        )


def _as_coco(
    root: Path, split: str, scenes: Scenes, classes: list[str], findings: Findings
) -> None:
    frames = (ExifFrame(scene.image_path) for scene in scenes)
    images = [
        (frame.image.name, frame.shown, frame.as_shown(scene.objects(classes)))
        for scene, frame in zip(scenes, frames, strict=True)
    ]
    coco.write(_folder(root, "annotations") / f"instances_{split}.json", images, classes)


_WRITERS = {"dota": _as_dota, "yolo-obb": _as_yolo, "coco": _as_coco}
