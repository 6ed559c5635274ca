"""Which label file speaks for which image."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from rs_plugins.datasets import folder_names
from rs_plugins.datasets.declarations import Declarations, yolo_label_path
from rs_plugins.datasets.folder_names import NO_LABEL_FOLDER
from rs_plugins.datasets.inventory import Inventory
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import without_image_suffix
from rs_plugins.formats.labels import dota, layers, table, xview, yolo
from rs_plugins.formats.labels.label_file import (
    Declared,
    ImageRecord,
    LabelFile,
    LabelFormat,
    placed,
)
from rs_plugins.formats.labels.manifest import is_class_list
from rs_plugins.formats.labels.record import AREA_CLASSES, Labels, class_key
from rs_plugins.formats.results.detections import TASK_FILE
from rs_plugins.imagery.exif import ExifFrame
from rs_plugins.imagery.georeference import Georeference, find_georeference, read_georeference

_NOT_LABELS = re.compile(r"readme.*|licen[cs]e|notes|labels|train|val|trainval|test")
_DECLARED = -2
_PREDICTED = "Files of predictions, which only --labels takes as labels"


class Pair(NamedTuple):
    image: Path | None
    name: str
    split: str
    """The label file's own, which wins over the image's folder."""
    path: Path
    kind: LabelFormat
    labels: Labels


def _stem(path: Path) -> str:
    return path.stem.removeprefix("GT_") if path.suffix.lower() == ".mat" else path.stem


class LabelPairing:
    """Reads the files that may hold labels. ``trusted`` ones count even if a model made them."""

    def __init__(
        self,
        inventory: Inventory,
        declarations: Declarations,
        findings: Findings,
        *,
        need_images: bool,
        version: str | None,
        trusted: bool,
    ) -> None:
        self.inventory, self.declarations, self.findings = inventory, declarations, findings
        self.need_images, self.version, self.trusted = need_images, version, trusted
        self.found: list[Pair] = []
        self.areas: list[Pair] = []
        self.whole_scenes: list[Pair] = []
        self.unknown: list[InputError] = []
        self.predictions: list[Path] = []
        self._frame, self._place = functools.cache(ExifFrame), functools.cache(find_georeference)
        self._rank = functools.cache(self._rank_of)
        self._images = inventory.images
        self._tiled = {dota.tile_of(each.stem).scene for each in self._images}

    def _rank_of(self, folder: Path) -> int:
        names = [self.inventory.root.absolute().name.lower(), *self.inventory.folders(folder)]
        return folder_names.label_rank(names, self.version)

    def read(self, files: Sequence[Path], named: bool) -> None:
        """A ``named`` file must hold labels."""
        files = [path for path in files if named or self._may_hold_labels(path)]
        own = {path: self._image_of(path) for path in files}
        chosen = self._surest(own)
        in_use = {(path.parent, path.suffix.lower()) for path in chosen}
        for path in chosen:
            with self.findings.catching():
                self._read(path, own[path], named or self._rank(path.parent) < NO_LABEL_FOLDER)
        settled = {
            pair.image.parent
            for pair in self.found
            if pair.image
            and pair.kind.by_own_name
            and self._rank(pair.path.parent) < NO_LABEL_FOLDER
        }
        open_folders = {
            image.parent for image in self._images if self._needs_labels(image.parent)
        } - settled
        for path in files:
            if own[path] is not None:
                continue
            among_labels = (path.parent, path.suffix.lower()) in in_use or (
                self._rank(path.parent) < NO_LABEL_FOLDER and not self._outranked(path, in_use)
            )
            is_area = class_key(path.stem).endswith(AREA_CLASSES)
            with self.findings.catching():
                if path.suffix.lower() in (".txt", ".mat"):
                    if named or among_labels or not self._images or _stem(path) in self._tiled:
                        self._read(path, None, True)
                elif open_folders or not settled or is_area or (path.parent, path.suffix) in in_use:
                    self._read(path, None, named, settled)
        self._settle_unknown()

    def _needs_labels(self, folder: Path) -> bool:
        return self.inventory.split_of_folder(folder) != "test"

    def _outranked(self, path: Path, in_use: set[tuple[Path, str]]) -> bool:
        """Whether it lies in another set of labels than the one in use."""
        split = self.inventory.split_of_folder(path.parent)
        return any(
            self._rank(folder) < self._rank(path.parent) or self.declarations.manifest
            for folder, _ in in_use
            if self.inventory.split_of_folder(folder) in (split, "") or self.declarations.manifest
        )

    def _may_hold_labels(self, path: Path) -> bool:
        name, folders = path.name.lower(), self.inventory.folders(path.parent)
        if path.suffix.lower() not in table.SUFFIXES or {"meta", "imagesets", yolo.SCORES} & set(
            folders
        ):
            return False
        if name.endswith((".aux.xml", ".shp.xml")) or path in self.declarations.lists:
            return False
        if is_class_list(path):
            return False
        is_result = TASK_FILE.fullmatch(name) or name.endswith(".tif.txt")
        if is_result or (self.declarations.is_predicted(path) and not self.trusted):
            self._leave_out(path)
            return False
        is_note = path.suffix.lower() == ".txt" and _NOT_LABELS.fullmatch(path.stem.lower())
        return not is_note or bool(self.inventory.image_beside(path.stem, path))

    def _leave_out(self, path: Path) -> None:
        self.predictions.append(path)
        self.findings.leave_out(_PREDICTED, path)

    def _image_of(self, path: Path) -> Path | None:
        with self.findings.catching():
            image = self.inventory.image_beside(_stem(path), path)
            splits = {self.inventory.split_of_folder(each.parent) for each in (path, image or path)}
            # Another split's image of the same name is another image.
            if len(splits - {""}) < 2 or (image and yolo_label_path(image) == path):
                return image
        return None

    def _surest(self, own: dict[Path, Path | None]) -> list[Path]:
        """For each folder of images, the files of the surest set of labels."""
        ranks = {}
        for path, image in own.items():
            if image:
                expected = yolo_label_path(image), image.with_suffix(".txt")
                declared = self.declarations.manifest and path.with_suffix(".txt") in expected
                ranks[path] = self._rank(path.parent)
                if declared and path.suffix.lower() == ".txt" and ranks[path] >= 0:
                    ranks[path] = _DECLARED + (path.with_suffix(".txt") != expected[0])
        best: dict[Path, int] = {}
        folders = {path: image.parent for path, image in own.items() if image}
        for path, rank in ranks.items():
            best[folders[path]] = min(rank, best.get(folders[path], rank))
        for folder in {
            path.parent for path in ranks if NO_LABEL_FOLDER > ranks[path] > best[folders[path]]
        }:
            self.findings.leave_out("Other sets of labels for the same images", folder)
        return [path for path, rank in ranks.items() if rank == best[folders[path]]]

    def _read(
        self, path: Path, image: Path | None, certain: bool, settled: set[Path] | None = None
    ) -> None:
        """``certain`` says that the file is meant as labels. ``settled`` folders have theirs."""
        is_text = path.suffix.lower() == ".txt"
        declared = self.declarations.about(path.parent) if is_text else Declared()
        size = (lambda: self._frame(image).shown) if image else None
        source = LabelFile(path, self.findings, size, declared)
        if (kind := table.format_of(source)) is None:
            if certain:
                raise table.unknown(source)
            self.unknown.append(table.unknown(source))
            self.findings.leave_out("Files in no label format that we know", path)
            return
        if not self.trusted and kind.is_predicted(source):
            self._leave_out(path)
            return
        split = self.inventory.split_of_folder(path.parent)
        if not (kind.by_own_name or image):
            split = folder_names.split_within(path.stem) or split
        if is_text and not image and self.need_images and _stem(path) not in self._tiled:
            raise self._missing(_stem(path), path)
        pairs = (
            self._on_map(source, image, split)
            if kind is layers.FORMAT
            else (
                pair
                for entry in table.read(kind, source)
                for pair in self._paired(entry, kind, path, image, split)
            )
        )
        for pair in pairs:
            if pair.kind is layers.FORMAT and pair.labels.area and not len(pair.labels.objects):
                self.areas.append(pair)
            elif not (settled and pair.image and pair.image.parent in settled):
                self.found.append(pair)

    def _missing(self, name: str, path: Path) -> InputError:
        return InputError(
            f"{path} labels an image that is not in {self.inventory.root}: {name}. "
            "Add the image or remove its labels."
        )

    def _paired(
        self, entry: ImageRecord, kind: LabelFormat, path: Path, image: Path | None, split: str
    ) -> Iterator[Pair]:
        name, by_own_name = _stem(path), kind.by_own_name or entry.image is None
        if entry.image is not None and not (by_own_name and image):
            image = self.inventory.image_named(entry.image, path, split)
            if not by_own_name:
                name = without_image_suffix(PureWindowsPath(entry.image).name)
        labels = entry.labels
        if image and (kind.turned_by_exif or entry.size) and (len(labels.objects) or labels.area):
            labels = placed(entry, self._frame(image), path, self.findings)
        pair = Pair(image, name, "" if by_own_name and image else split, path, kind, labels)
        if image is None and name in self._tiled:
            self.whole_scenes.append(pair)
        elif image or not self.need_images:
            yield pair
        elif kind is xview.FORMAT:
            # As published, it labels an image that was never released.
            self.findings.leave_out("Labelled images that are missing", name)
        else:
            self.findings.fault(str(self._missing(name, path)))

    def _on_map(self, source: LabelFile, image: Path | None, split: str) -> Iterator[Pair]:
        """A file labels the image of its own name, or else those of its split that it touches."""
        for layer in layers.read_layers(source):
            if layer.is_predicted and not self.trusted:
                self._leave_out(source.path)
                continue
            places = (
                {image: read_georeference(image)} if image else self._places(source.path, split)
            )
            found = layers.labels_on(layer, places, self.findings)
            for each, labels in (found or ({image: Labels.of()} if image else {})).items():
                yield Pair(
                    each, each.stem, "" if image else split, source.path, layers.FORMAT, labels
                )

    def _places(self, path: Path, split: str) -> dict[Path, Georeference]:
        of_split = [
            each for each in self._images if self.inventory.split_of_folder(each.parent) == split
        ]
        images = (of_split if split else []) or self._images
        images = [
            each
            for each in images
            if folder_names.holds_images(self.inventory.folders(each.parent))
        ] or [each for each in images if each.parent.name != "density"]
        if not images:
            raise InputError(f"{path} is a map layer, and needs the GeoTIFF that it labels.")
        places = {each: place for each in images if (place := self._place(each))}
        return places or {images[0]: read_georeference(images[0])}

    def _settle_unknown(self) -> None:
        if not self.found and not self.findings.faults:
            if self.predictions:
                raise InputError(
                    f"{self.predictions[0]} holds predictions, and there are no other labels. Once "
                    "you have corrected them, name them with --labels."
                )
            if self.unknown:
                raise self.unknown[0]


def settled(pairs: Sequence[Pair]) -> Pair:
    """The one reading of several files for one image. Map layers add up."""
    distinct: list[Pair] = []
    for pair in pairs:
        if not any(_agree(pair, other) and pair.path != other.path for other in distinct):
            distinct.append(pair)
    first, *others = distinct
    for other in others:
        twins = first.path != other.path and first.path.with_suffix("") == other.path.with_suffix(
            ""
        )
        if twins or not first.kind is other.kind is layers.FORMAT:
            raise InputError(
                f"{first.path} and {other.path} both label {first.name}, and differ. Name the one "
                "to use with --labels, or move the other away."
            )
    return first._replace(labels=Labels.joined([each.labels for each in distinct]))


def _agree(first: Pair, second: Pair) -> bool:
    ours, theirs = first.labels, second.labels
    return ours.names == theirs.names and np.allclose(
        ours.objects.quads, theirs.objects.quads, atol=0.51
    )
