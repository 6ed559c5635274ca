"""Finding files, and naming them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from rs_plugins.errors import InputError

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        "bmp gif j2k jfif jp2 jpe jpeg jpg pgm png pnm ppm tif tiff gtif gtiff webp vrt "
        "img ntf nitf nsf pix bil bip bsq asc rst sdat grd rsw kro lan tga sgi mbtiles nc"
    ).split()
)
MAX_FILES = 5_000_000
MAX_FOLDER_DEPTH = 32


def composed(name: str) -> str:
    """Unicode's composed form. A Mac writes an accented letter as the letter and its accent."""
    return unicodedata.normalize("NFC", name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def without_image_suffix(name: str) -> str:
    stem, _, suffix = (name := composed(name)).rpartition(".")
    return stem if stem and f".{suffix.lower()}" in IMAGE_SUFFIXES else name


def visible_files(folder: Path) -> list[Path]:
    """Every file under ``folder``, except hidden ones and those in ``__MACOSX``."""
    found: list[Path] = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    entries_seen = 0
    while pending:
        parent, ancestors = pending.pop()
        # Following a symbolic link to an ancestor would loop forever.
        if (real := parent.resolve()) in ancestors:
            continue
        with os.scandir(parent) as entries:
            for entry in entries:
                entries_seen += 1
                if entry.name.startswith((".", "__MACOSX")):
                    continue
                if entry.is_dir():
                    pending.append((parent / entry.name, (*ancestors, real)))
                else:
                    found.append(parent / entry.name)
        if entries_seen > MAX_FILES or len(ancestors) > MAX_FOLDER_DEPTH:
            raise InputError(
                f"{folder} holds over {MAX_FILES:,} files, or folders over {MAX_FOLDER_DEPTH} "
                "deep. Name a folder further in."
            )
    return sorted(found, key=str)


def unique_names(paths: Iterable[Path]) -> dict[str, Path]:
    """Name each file by its stem, which is how DOTA's files refer to images.

    Files that share a stem get a prefix of the folders that tell them apart: ``may-0001``.
    """
    groups: dict[str, list[Path]] = {}
    for path in (paths := list(paths)):
        if re.search("[\n\r\ud800-\udfff]", str(path)):
            raise InputError(
                f"{str(path)!a} has a line break in its name, or is not UTF-8. Rename it."
            )
        groups.setdefault(composed(path.stem), []).append(path)
    names: dict[Path, str] = {}
    for stem, group in groups.items():
        if len(group) == 1:
            names[group[0]] = stem
            continue
        distinct = {os.path.abspath(path): path for path in group}.values()  # noqa: PTH100
        folders = {path: path.absolute().parent.parts for path in distinct}
        common = set.intersection(*map(set, folders.values()))
        for path, parts in folders.items():
            names[path] = composed("-".join([*(it for it in parts if it not in common), stem]))
    named: dict[str, Path] = {}
    for path in filter(names.__contains__, paths):
        if (first := named.setdefault(names[path], path)) != path:
            raise InputError(f"{first} and {path} have the same name. Rename one.")
    return named
