"""Reading a dataset's labels, in any supported format, paired with its images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.datasets.dataset import UNSPLIT, Dataset
from rs_plugins.datasets.declarations import Declarations
from rs_plugins.datasets.inventory import Inventory
from rs_plugins.datasets.pairing import LabelPairing, Pair, merged_pair
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import unique_names, visible_files
from rs_plugins.formats.labels import dota, manifest, table
from rs_plugins.formats.labels.record import LabelledImage, Labels, class_key, classes_of
from rs_plugins.geometry.shapes import clockwise_corners, self_intersects
from rs_plugins.imagery.finding import unread_among

# split -> an image (or a placeholder path, if it is missing) -> the labels found for it
Members = dict[str, dict[Path, list[Pair]]]


def read_dataset(
    path: Path,
    findings: Findings,
    need_images: bool = True,
    labels: Path | None = None,
    protocol: str | None = None,
) -> Dataset:
    """Read a folder, a YOLO file, or one label file and the images near it.

    Args:
        need_images: If false, labels whose image is missing are read too, instead of refused.
        labels: The file or folder to take labels from, even if a model made them.
        protocol: Chooses among the versions of DOTA's labels.
    """
    for each in (path, labels or path):
        if not each.exists():
            raise InputError(f"{each} does not exist. Name a folder that holds images and labels.")
    is_manifest = path.is_file() and path.suffix.lower() in manifest.SUFFIXES
    root = path if path.is_dir() else path.parent
    if path.is_file() and not is_manifest and root.absolute().name.lower() == "annotations":
        root = root.absolute().parent
    inventory = Inventory(root)
    named = labels or (None if path.is_dir() or is_manifest else path)
    named = named and inventory.canonical(named)
    files = inventory.files if not named else visible_files(named) if named.is_dir() else [named]
    nearby = list(dict.fromkeys([*files, *inventory.files]))
    declarations = Declarations(inventory, nearby, path if is_manifest else None, findings)
    version = protocol.removeprefix("dota-") if protocol in dota.CLASSES else None
    pairs = LabelPairing(inventory, declarations, findings, need_images, version, bool(labels))
    pairs.read(files if named else [*files, *declarations.outside], named in files)
    if not pairs.found and not findings.faults:
        raise InputError(
            f"{named or path} holds no label files that belong to images. {table.KNOWN}"
        )
    members, origin = _members(inventory, declarations, pairs, findings, partial=named in files)
    if inventory.run_files and not labels:
        what = "Files of another tool's runs, which only --labels takes as labels"
        findings.leave_out(what, inventory.run_files[0], len(inventory.run_files))
    for each in unread_among(inventory.files, inventory.images):
        if each.suffix.lower() not in (*manifest.SUFFIXES, ".labels"):
            findings.leave_out("Files that are neither images nor labels", each)
    areas: dict[Path | None, list[Labels]] = {}
    for pair in pairs.areas:
        areas.setdefault(pair.image, []).append(pair.labels)
    splits = {split: _scenes(each, areas, findings) for split, each in members.items() if each}
    whole = {it.name: LabelledImage(it.name, None, it.path, it.labels) for it in pairs.whole_scenes}
    formats = list(dict.fromkeys(each.kind.name for each in pairs.found if each.labels.classes))
    dataset = Dataset(root, splits, whole, formats, origin)
    _note_spellings(dataset.scenes, findings)
    return dataset


def _members(
    inventory: Inventory,
    declared: Declarations,
    pairs: LabelPairing,
    findings: Findings,
    partial: bool,
) -> tuple[Members, str]:
    """Each split's images, and how that was decided. ``partial`` means one named label file."""
    members: Members = {}
    by_image: dict[Path, list[Pair]] = {}
    labelled = {pair.image for pair in pairs.found}
    for pair in [*pairs.found, *(each for each in pairs.areas if each.image not in labelled)]:
        key = pair.image or pair.path.with_name(f"{pair.name.replace('/', '-')}.missing")
        by_image.setdefault(key, []).append(pair)
        split = pair.split or inventory.split_of_folder(key.parent)
        members.setdefault(split, {}).setdefault(key, []).append(pair)
    # In these folders, an image that no file labels is taken to show no objects.
    with_background = {
        pair.image.parent
        for pair in pairs.found
        if pair.image
        and pair.kind.unlisted_are_background
        and not (partial and pair.kind.one_file_per_image)
        # A file for one split says nothing about the other images in a shared folder.
        and pair.split in (UNSPLIT, inventory.split_of_folder(pair.image.parent))
    }
    for image in inventory.images:
        if image not in by_image and image.parent in with_background:
            members.setdefault(inventory.split_of_folder(image.parent), {})[image] = []
    origin = "by the names of folders and files" if set(members) - {UNSPLIT} else "as none is named"
    if declared.splits and not partial:
        members, origin = _as_declared(declared, members, by_image, findings), declared.origin
    elif "train" in members:
        for image in members.pop(UNSPLIT, ()):
            findings.leave_out("Images in no split's folder", image)
    test_folders = (inventory.folders(each.parent) for each in members.get("test", {}))
    # RSOC and ShanghaiTech have only train_data and test_data, and results are given on the latter.
    if "val" not in members and any("test_data" in folders for folders in test_folders):
        members["val"] = members.pop("test")
    used = {image for each in members.values() for image in each}
    for image in inventory.images if not partial else ():
        if image not in used and image not in by_image:
            kind = "Test images" if inventory.split_of_folder(image.parent) == "test" else "Images"
            findings.leave_out(f"{kind} that nothing labels", image)
    order = ["train", "val", "trainval", "test", UNSPLIT]
    return {split: members[split] for split in order if split in members}, origin


def _as_declared(
    declared: Declarations, by_folder: Members, by_image: dict[Path, list[Pair]], findings: Findings
) -> Members:
    members: Members = {}
    for split, images in declared.splits.items():
        # A test set is often published without its labels.
        if split == "train" or any(image in by_image for image in images):
            members[split] = {image: by_image.get(image, []) for image in images}
    listed = {image for images in declared.splits.values() for image in images}
    is_exhaustive = bool(declared.manifest and declared.manifest.entries)
    is_exhaustive = is_exhaustive or bool(declared.splits.keys() & {"train", "trainval"})
    for split, paired in by_folder.items():
        for image, pairs in paired.items():
            if image in listed:
                continue
            if is_exhaustive or split in declared.splits:
                findings.leave_out("Images in no declared split", image, bool(pairs))
            else:
                members.setdefault(split, {})[image] = pairs
    return members


def _scenes(
    members: dict[Path, list[Pair]], areas: dict[Path | None, list[Labels]], findings: Findings
) -> list[LabelledImage]:
    scenes = []
    for name, key in sorted(unique_names(members).items()):
        if not members[key]:
            findings.note("Images with no labels, taken to show no objects", key)
            labels = Labels.joined([Labels.of(), *areas.get(key, ())])
            scenes.append(LabelledImage(name, key, None, labels))
            continue
        with findings.catching():
            pair = merged_pair(members[key])
            labels = Labels.joined([pair.labels, *areas.get(pair.image, ())])
            if not (inside := labels.is_labelled_at(labels.objects)).all():
                what = "Objects outside the labelled area or in an ignored region"
                findings.leave_out(what, name, (~inside).sum())
                labels = labels.of_rows(inside)
            scenes.append(LabelledImage(name, pair.image, pair.path, labels))
    return _with_clockwise_corners(scenes, findings) if scenes else []


def _with_clockwise_corners(scenes: list[LabelledImage], findings: Findings) -> list[LabelledImage]:
    """Order all corners in one call, which is much quicker than one call for each small scene."""
    points = np.concatenate([scene.labels.objects.points for scene in scenes])
    ends = np.cumsum([len(scene.labels.objects) for scene in scenes])[:-1]
    crossings = np.split(self_intersects(points), ends)
    outlines = np.split(clockwise_corners(points), ends)
    result = []
    for scene, crossed, corners in zip(scenes, crossings, outlines, strict=True):
        what = "Objects whose corners crossed, now put in order"
        findings.note(what, scene.label_path, int(crossed.sum()))
        labels = replace(scene.labels, objects=scene.labels.objects.at(corners))
        result.append(replace(scene, labels=labels))
    return result


def _note_spellings(scenes: Sequence[LabelledImage], findings: Findings) -> None:
    chosen = {class_key(name): name for name in classes_of(scenes)}
    for name in sorted({name for scene in scenes for name in scene.labels.classes}):
        if name != chosen[class_key(name)]:
            findings.note(
                "Class names that differ only by case or hyphens, read as one class",
                f"{name!r} as {chosen[class_key(name)]!r}",
            )


def read_scenes(path: Path, need_images: bool = True) -> list[LabelledImage]:
    """The labelled images of all splits. Warnings about them are logged."""
    findings = Findings()
    scenes = read_dataset(path, findings, need_images).scenes
    findings.log()
    return scenes
