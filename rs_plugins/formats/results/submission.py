"""Writing and checking the zip file for DOTA's evaluation server."""

import zipfile
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.listing import without_image_suffix
from rs_plugins.files.outputs import staged
from rs_plugins.formats.labels import dota
from rs_plugins.formats.results import detections
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads

MAX_MEMBERS = 1000


def write_submission(
    path: Path, found: detections.Detections, protocol: str, task: int
) -> list[str]:
    """Write the zip. Returns the classes that were never detected, and got a zero-score row."""
    classes = dota.CLASSES[protocol]
    found = found.in_classes(classes)
    counts = np.bincount(found.objects.labels, minlength=len(found.classes))
    detected = [name for name, count in zip(found.classes, counts, strict=True) if count]
    if unknown := [name for name in detected if name not in classes]:
        fitting = (name for name, known in dota.CLASSES.items() if set(unknown) <= set(known))
        later = next(fitting, None)
        raise InputError(
            f"{protocol} has no class {', '.join(unknown)}. "
            + (f"Pass --protocol {later}, or remove" if later else "Rename or remove")
            + " those files."
        )
    if not len(found.objects):
        raise InputError("There are no detections to submit.")
    if fault := _name_fault(found.images):
        raise InputError(fault)

    missing = np.flatnonzero(counts[: len(classes)] == 0)
    placeholders = Objects.of(
        upright_quads([0, 0, 1, 1]).repeat(len(missing), axis=0), missing, 0.0
    )
    found = replace(
        found,
        objects=Objects.joined([found.objects, placeholders]),
        image_of=np.append(found.image_of, np.full(len(missing), found.image_of[0])),
    )
    with (
        staged(path.parent) as scratch,
        zipfile.ZipFile(scratch / path.name, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for label, name in enumerate(classes):
            archive.writestr(
                detections.task_file_name(name, task), detections.task_file_text(found, label, task)
            )
    return [classes[label] for label in missing]


def _name_fault(images: list[str]) -> str | None:
    for name in images:
        if without_image_suffix(name) != name:
            return f"The image name {name} has an extension. `rs-plugins submit` removes it."
        if dota.tile_of(name).scene != name:
            return f"{name} is a tile name, not a scene's. Run `rs-plugins merge` first."
        if len(name.split()) > 1:
            return (
                f"The image name {name!r} holds a space, which makes a column too many. Rename it."
            )
    return None


def check_submission(
    path: Path, protocol: str | None = None
) -> tuple[int, dict[str, int], list[str]]:
    """The number of images, the detections of each class, and what the server would refuse.

    By default the version is the earliest that has all of the zip's classes.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            largest = max((each.file_size for each in members), default=0)
            if len(members) > MAX_MEMBERS or largest > detections.MAX_DETECTION_BYTES:
                raise InputError(
                    f"{path} holds over {MAX_MEMBERS} files, or one of over "
                    f"{detections.MAX_DETECTION_BYTES >> 30} GB."
                )
            return _check(archive, protocol)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a readable zip ({error}). Make it with `rs-plugins submit`."
        ) from None


def _check(archive: zipfile.ZipFile, protocol: str | None) -> tuple[int, dict[str, int], list[str]]:
    problems, files = [], {}
    for member, copies in Counter(archive.namelist()).items():
        place = PurePosixPath(member.replace("\\", "/"))
        parts = detections.TASK_FILE.fullmatch(place.name)
        if parts and place.name == f"Task{parts[1]}_{parts[2]}.txt" and copies == 1:
            files[int(parts[1]), parts[2]] = member
        elif place.name == member:
            problems.append(f"{member} is not a class file, or is there twice. Remove it.")
    paths = (name.replace("\\", "/") for name in archive.namelist())
    if folders := sorted({path.partition("/")[0] for path in paths if "/" in path}):
        problems.append(
            f"The zip holds the folder {', '.join(folders)}. The class files must be at its root: "
            "zip the files and not their folder, or use `rs-plugins submit`."
        )
    if len({task for task, _ in files}) > 1:
        problems.append("It mixes Task1 and Task2 files. Each task has its own server and zip.")

    present = {name for _, name in files}
    known = present & set(dota.CLASSES["dota-v2.0"])
    protocol = protocol or next(name for name, each in dota.CLASSES.items() if known <= set(each))
    if missing := [name for name in dota.CLASSES[protocol] if name not in present]:
        problems.append(
            f"{protocol}'s classes {', '.join(missing)} are missing. Each needs a file with a row; "
            "`rs-plugins submit` adds a zero-score one."
        )
    images, counts = set(), {}
    for (task, name), member in files.items():
        if name not in dota.CLASSES[protocol]:
            problems.append(f"{member}: {protocol} has no such class. Rename or remove it.")
        try:
            names = _rows_of(archive.read(member), member, task)
        except InputError as error:
            problems.append(str(error))
            continue
        images |= set(names)
        counts[name] = len(names)
    return len(images), counts, problems


def _rows_of(content: bytes, member: str, task: int) -> list[str]:
    """Each row's image name. This is as strict as the server, and stricter than our own reader."""
    text = content.decode(errors="replace").replace("\r\n", "\n")
    if not text.strip():
        raise InputError(
            f"{member} is empty, which the server refuses. "
            "`rs-plugins submit` adds a zero-score row."
        )
    if "\ufeff" in text or "\ufffd" in text:
        raise InputError(
            f"{member} has a byte-order mark, or is not UTF-8. "
            "`rs-plugins submit` writes plain text."
        )
    columns = len(detections.LINES[task].split())
    for line, row in enumerate(text.removesuffix("\n").split("\n"), start=1):
        if (count := len(row.strip().split(" "))) != columns:
            raise InputError(
                f"{member}, line {line}: it has {count} columns between single spaces, not "
                f"{columns}. Each line must be `{detections.LINES[task]}`."
            )
    names, _ = detections.parse_task_file(text, member, task)
    if len(names) != line:
        raise InputError(f"{member}, line 1: the server takes no header. Remove it.")
    if fault := _name_fault(list(dict.fromkeys(names))):
        raise InputError(f"{member}: {fault}")
    return names
