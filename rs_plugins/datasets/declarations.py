"""The splits and classes that a dataset declares in a YOLO or Darknet file, or in text lists."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PureWindowsPath

from rs_plugins.datasets.folder_names import split_named
from rs_plugins.datasets.inventory import Inventory
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import is_image, visible_files
from rs_plugins.files.text import read_text
from rs_plugins.formats.labels import manifest as manifests
from rs_plugins.formats.labels.label_file import Declared
from rs_plugins.formats.labels.manifest import Manifest
from rs_plugins.imagery.finding import images_among

_LIST_FOLDERS = {"imagesets", "splits", "split", "lists"}


def yolo_label_path(image: Path) -> Path:
    """Where YOLO looks for an image's labels."""
    return Path(re.sub(r"(?i)(.*)(^|/)images/", r"\1\2labels/", str(image))).with_suffix(".txt")


class Declarations:
    """``splits`` is empty if nothing declares any. ``given`` is a YAML file that the user named."""

    def __init__(
        self, inventory: Inventory, files: Sequence[Path], given: Path | None, findings: Findings
    ) -> None:
        self.inventory, self.findings = inventory, findings
        paths = [given] if given else [p for p in files if p.suffix.lower() in manifests.SUFFIXES]
        self.manifests = [each for path in paths if (each := manifests.read_manifest(path))]
        if given and not self.manifests:
            raise InputError(f"{given} has no `names`, so it is not a YOLO dataset's file.")
        self.manifest = self._outermost([each for each in self.manifests if not each.is_predicted])
        self._class_lists = list(filter(manifests.is_class_list, files))
        self.for_folder = functools.cache(self._for_folder)
        self.lists = {
            it.path.with_name(manifests.IMAGE_LIST) for it in self.manifests if it.is_predicted
        }
        self.splits: dict[str, list[Path]] = {}
        self.outside: list[Path] = []
        """The label files of images that the manifest names outside the dataset's folder."""
        self.origin = ""
        if self.manifest and self.manifest.entries:
            self._read_manifest_splits(self.manifest)
        else:
            self._read_split_lists()

    def _outermost(self, found: list[Manifest]) -> Manifest | None:
        """The manifest nearest the root. At the same depth, YAML is preferred to Darknet's file."""

        def depth(each: Manifest) -> tuple[int, bool]:
            return len(each.path.parts), each.path.suffix.lower() == ".data"

        if not found:
            return None
        first, *others = [each for each in found if depth(each) == min(map(depth, found))]
        for other in others:
            if replace(other, path=first.path) != first:
                raise InputError(
                    f"{first.path} and {other.path} name different classes or splits. Name the one "
                    "to use in place of the folder."
                )
        return first

    def _for_folder(self, folder: Path) -> Declared:
        """The class names and keypoint count that apply to the YOLO files in a folder."""
        own = [each for each in self.manifests if folder.is_relative_to(each.path.parent)]
        manifest = next((each for each in own if each.is_predicted), self.manifest)
        if manifest and manifest.declared.names:
            return manifest.declared

        def nearness(path: Path) -> int:
            return len(path.parts) if folder.is_relative_to(path.parent) else 0

        nearest = max(map(nearness, self._class_lists), default=0)
        lists = {
            path: manifests.read_class_list(path)
            for path in self._class_lists
            if nearness(path) == nearest
        }
        names = next(iter(lists.values()), None)
        if differing := [path for path in lists if lists[path] != names]:
            raise InputError(
                f"{next(iter(lists))} and {differing[0]} name different classes. Remove one."
            )
        return Declared(names)

    def is_predicted(self, path: Path) -> bool:
        """Whether it is among the YOLO files that `predict` wrote."""
        return any(
            each.is_predicted and path.is_relative_to(each.path.parent / "labels")
            for each in self.manifests
        )

    def _read_manifest_splits(self, manifest: Manifest) -> None:
        self.origin = f"as {manifest.path.name} declares"
        for split, entries in manifest.entries.items():
            images: list[Path] = []
            for entry in entries:
                if (place := self._located(manifest, entry)) is None:
                    if split != "test" and manifest.path.suffix.lower() != ".data":
                        raise InputError(
                            f"{manifest.path} names {entry[:200]!r} for {split}, which is not "
                            "there. Correct it, from the folder of that file."
                        )
                    self.findings.leave_out("Declared splits that are missing", entry)
                elif place.is_dir():
                    images += images_among(visible_files(place))
                else:
                    images += [place] if is_image(place) else self._listed_images(place, split)
            self.splits[split] = list(dict.fromkeys(images))
        declared = chain.from_iterable(self.splits.values())
        outside = [image for image in declared if not image.is_relative_to(self.inventory.root)]
        self.inventory.add_images(outside)
        self.outside = list(filter(Path.is_file, dict.fromkeys(map(yolo_label_path, outside))))

    def _located(self, manifest: Manifest, entry: str) -> Path | None:
        """Find a path as written, or else by its tail, since it is often from another machine."""
        home, entry = manifest.path.parent, entry.replace("\\", "/")
        parts = [
            part for part in PureWindowsPath(entry).parts if not re.search(r"^\.\.$|[\\:]", part)
        ]
        options = [home / manifest.base / entry, home / entry]
        options += [
            base.joinpath(*parts[start:])
            for start in range(len(parts))
            for base in (home / manifest.base, home, self.inventory.root)
        ]
        return next((self.inventory.canonical(each) for each in options if _exists(each)), None)

    def _listed_images(self, path: Path, split: str) -> list[Path]:
        self.lists.add(path)
        images, missing = [], 0
        for line in filter(None, map(str.strip, read_text(path).split("\n"))):
            exact = path.parent / line.replace("\\", "/")
            if is_image(exact) and _exists(exact):
                images.append(self.inventory.canonical(exact))
                continue
            # The image's name may be followed by a label file or a flag.
            names = (line.strip("\"'"), re.split(r"[\s,;]", line)[0])
            found = (self.inventory.image_named(name, path, split) for name in names)
            if image := next(filter(None, found), None):
                images.append(image)
            else:
                missing += 1
        self.findings.leave_out("Listed images that are missing", path, missing)
        return images

    def _read_split_lists(self) -> None:
        inventory, found = self.inventory, dict[str, list[Path]]()
        for path in inventory.files:
            folders = inventory.folders(path.parent)
            if (
                path.suffix.lower() == ".txt"
                and (not folders or _LIST_FOLDERS.intersection(folders))
                and (split := split_named(path.stem))
                and not inventory.image_beside(path.stem, path)
            ):
                found.setdefault(split, []).append(path)
                self.lists.add(path)
        if "train" in found:
            found.pop("trainval", None)
        for split, paths in found.items() if inventory.images else ():
            # VOC keeps lists for other tasks beside those for detection.
            first, *others = [path for path in paths if path.parent.name.lower() == "main"] or paths
            self.splits[split] = list(dict.fromkeys(self._listed_images(first, split)))
            for other in others:
                if set(self._listed_images(other, split)) != set(self.splits[split]):
                    raise InputError(f"{first} and {other} both list {split}. Move one away.")
            self.origin = f"as the lists in {first.parent} declare"


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
