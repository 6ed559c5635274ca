"""Converting a dataset to another label format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_plugins.datasets.dataset import UNSPLIT
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import with_validation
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
    if target == "yolo-obb" and not {"train", "val"} <= splits.keys():
        try:
            splits = dict(with_validation(dataset).splits)
        except InputError:
            findings.note("Datasets with no train and val, which YOLO's trainers need", source)
    with staged(out) as scratch:
        for split, scenes in splits.items():
            parts = (split, "images") if target == "dota" else ("images", split)
            copies = [_copied(scene, _folder(scratch, *parts), findings) for scene in scenes]
            match target:
                case "dota":
                    _write_dota(scratch / split, copies, classes)
                case "yolo-obb":
                    _write_yolo(_folder(scratch, "labels", split), copies, classes, findings)
                case "coco":
                    path = _folder(scratch, "annotations") / f"instances_{split}.json"
                    images = [(each.image_path, each.objects(classes)) for each in copies]
                    coco.write(path, images, classes, predicted=False)
                case _:
                    raise KeyError(target)
        if target == "dota" and any(" " in name for name in classes):
            (scratch / "classes.txt").write_text("".join(f"{it}\n" for it in classes), "utf-8")
        if target == "yolo-obb":
            manifest.write_manifest(
                scratch / "data.yaml", classes, {it: f"images/{it}" for it in splits}
            )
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
    resolution = scene.labels.ground_resolution or dota.noted_resolution(scene.image_path)
    scene = replace(scene, labels=replace(scene.labels, ground_resolution=resolution))
    return replace(scene, image=copy_image(scene.image_path, folder, scene.name, part))


def _write_dota(folder: Path, scenes: Scenes, classes: list[str]) -> None:
    for scene in scenes:
        labels = replace(scene.labels, objects=scene.objects(classes), classes=tuple(classes))
        dota.write_labels(_folder(folder, "labelTxt") / f"{scene.name}.txt", labels)
        if labels.ground_resolution:
            (_folder(folder, "meta") / f"{scene.name}.txt").write_text(
                f"gsd:{labels.ground_resolution}\n"
            )


def _write_yolo(folder: Path, scenes: Scenes, classes: list[str], findings: Findings) -> None:
    for scene in scenes:
        frame = ExifFrame(scene.image_path)
        objects = frame.to_displayed(scene.objects(classes))
        cut = yolo.write(folder / f"{scene.name}.txt", objects, frame.displayed_size)
        what = "Difficult objects made ordinary, as YOLO has no such flag"
        findings.note(what, scene.name, objects.difficult.sum())
        findings.note("Boxes cut to their image, as Ultralytics requires", scene.name, cut)
