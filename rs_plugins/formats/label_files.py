"""Datasets with a label file for each image: DOTA, YOLO, the XML formats, and points."""

import re
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.formats import dota, points, voc, yolo
from rs_plugins.formats.inventory import NO_LABEL_FOLDER, Inventory
from rs_plugins.formats.labels import Findings, LabelFile, Scene
from rs_plugins.formats.raster import image_size
from rs_plugins.formats.text import read_text

_READERS = {".xml": voc.read_labels, ".mat": points.read_mat, ".csv": points.read_csv}
_NOT_LABELS = re.compile(r"classes|readme.*|licen[cs]e|notes|labels|train|val|trainval|test")


class LabelFiles:
    def __init__(self, inventory: Inventory, findings: Findings, need_images: bool) -> None:
        self.inventory, self.findings, self.need_images = inventory, findings, need_images
        self.whole_scenes: dict[str, Scene] = {}
        self._class_lists: dict[Path, dict[int, str] | None] = {}
        # split -> name -> its files, the preferred one first
        self._files: dict[str, dict[str, list[Path]]] = {}
        for path in sorted(
            inventory.candidates(".txt", ".xml", ".mat", ".csv"), key=inventory.rank
        ):
            split = inventory.split_of(path)
            name = path.stem.removeprefix("GT_") if path.suffix.lower() == ".mat" else path.stem
            if split not in inventory.images:
                split = inventory.home_of(name, split) or split
            paired = name in inventory.images.get(split, ())
            if path.suffix.lower() == ".csv" and not paired:
                continue
            if not {"meta", "imagesets"} & set(inventory.folders_of(path)) and (
                paired or not _NOT_LABELS.fullmatch(path.stem.lower())
            ):
                self._files.setdefault(split, {}).setdefault(name, []).append(path)

    @property
    def are_certain(self) -> bool:
        """Whether some lie in a label folder. Beside an image, such a file may be its metadata."""
        images = self.inventory.images
        return any(
            self.inventory.rank(paths[0]) < NO_LABEL_FOLDER
            and (not images or name in images.get(split, ()))
            for split, files in self._files.items()
            for name, paths in files.items()
        )

    def read(self) -> dict[str, list[Scene]]:
        splits = {split: self._read_split(split, files) for split, files in self._files.items()}
        return {split: scenes for split, scenes in splits.items() if scenes}

    def _read_split(self, split: str, files: dict[str, list[Path]]) -> list[Scene]:
        inventory, images = self.inventory, self.inventory.images.get(split, {})
        tiled = {dota.tile_of(name).scene for name in images} - images.keys()
        in_use = {files[name][0].parent for name in files.keys() & images.keys()}
        scenes = {}
        for name, (path, *others) in files.items():
            # A text file with no image is a label file only in a folder of label files.
            in_label_folder = path.parent in in_use or inventory.rank(path) < NO_LABEL_FOLDER
            if inventory.images and not in_label_folder and name not in tiled:
                continue
            if others and inventory.rank(others[0]) == inventory.rank(path):
                raise InputError(
                    f"{inventory.root} holds both {path} and {others[0]}. Move one set of labels "
                    "away, or call the folder to use labelTxt."
                )
            with self.findings.catching():
                if name in tiled:
                    self.whole_scenes[name] = Scene(name, None, path, self._read(path, None))
                elif name not in images and self.need_images:
                    raise inventory.missing_image(name, path)
                else:
                    image = images.get(name)
                    scenes[name] = Scene(name, image, path, self._read(path, image))
        for name, image in images.items() if scenes and not inventory.chosen else ():
            if name not in files:
                self.findings.note("Images with no labels, taken to show no objects", image)
                scenes[name] = Scene(name, image, None, LabelFile.of())
        return [scenes[name] for name in sorted(scenes)]

    def _read(self, path: Path, image: Path | None) -> LabelFile:
        if reader := _READERS.get(path.suffix.lower()):
            return reader(path)
        text, manifest = read_text(path), self.inventory.manifest
        if not yolo.recognises(text, manifest is not None):
            return dota.parse_labels(text, path)
        if image is None:
            raise InputError(
                f"{path} is in YOLO's format, which needs the image for its size. "
                "Name the folder that holds both."
            )
        names = manifest.names if manifest else self._class_list(path.parent)
        if names is None:
            self.findings.note("YOLO files whose classes no YAML file or classes.txt names", path)
        return yolo.parse_labels(text, path, names, image_size(image))

    def _class_list(self, folder: Path) -> dict[int, str] | None:
        if folder not in self._class_lists:
            lists = [
                path
                for path in self.inventory.files
                if path.name.lower() == "classes.txt" and folder.is_relative_to(path.parent)
            ]
            nearest = max(lists, key=lambda path: len(path.parts), default=None)
            self._class_lists[folder] = yolo.read_names(nearest) if nearest else None
        return self._class_lists[folder]
