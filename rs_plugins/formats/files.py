"""Finding files, and naming them as DOTA's files do."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rs_plugins.errors import InputError

IMAGE_SUFFIXES = frozenset(
    (".bmp", ".gif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
)
MAX_FILES = 5_000_000
MAX_FOLDER_DEPTH = 32


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def without_image_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in IMAGE_SUFFIXES else name


def visible_files(folder: Path) -> list[Path]:
    """Every file at or below ``folder``, less hidden ones and the litter of archivers."""
    found: list[Path] = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    entries_seen = 0
    while pending:
        parent, ancestors = pending.pop()
        # A link back to a folder above would never end.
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


def by_name(paths: Iterable[Path]) -> dict[str, Path]:
    """Files by their names less the suffix, which is how DOTA's files refer to images."""
    named: dict[str, Path] = {}
    for path in paths:
        first = named.setdefault(path.stem, path)
        if first is not path and first.resolve() != path.resolve():
            raise InputError(f"{first} and {path} have the same name. Rename one.")
        if re.search("[\n\r\ud800-\udfff]", str(path)):
            raise InputError(
                f"{str(path)!a} has a line break in its name, or is not UTF-8. Rename it."
            )
    return named


def find_images(places: Iterable[Path], excluding: Sequence[Path] = ()) -> dict[str, Path]:
    """The given files and the images below the given folders, by name."""
    paths = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist.")
        found = [place]
        if place.is_dir():
            found = [
                path
                for path in visible_files(place)
                if is_image(path)
                and not any(path.absolute().is_relative_to(each.absolute()) for each in excluding)
            ]
        if not found:
            raise InputError(f"{place} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        paths += found
    return by_name(paths)
