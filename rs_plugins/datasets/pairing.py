"""Pairing label files with the images that they label."""

import functools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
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
from rs_plugins.formats.labels import csv_labels, dota, layers, table, xview, yolo
from rs_plugins.formats.labels.label_file import (
    Declared,
    ImageRecord,
    LabelFile,
    LabelFormat,
    in_stored_pixels,
)
from rs_plugins.formats.labels.manifest import is_class_list
from rs_plugins.formats.labels.record import AREA_CLASSES, Labels, class_key
from rs_plugins.formats.results.detections import TASK_FILE
from rs_plugins.imagery.exif import ExifFrame
from rs_plugins.imagery.georeference import Georeference, find_georeference, read_georeference

_NOT_LABELS = re.compile(r"readme.*|licen[cs]e|notes|labels|train|val|trainval|test")
# The rank of label files that a manifest implies, which beats any rank from a folder's name.
_DECLARED_RANK = -2
_SPARE = "Further files, for images that have label files of their own"
_PREDICTED = "Files of predictions, which only --labels takes as labels"


class Pair(NamedTuple):
    """The labels that one file gives one image."""

    image: Path | None
    name: str
    split: str
    """The label file's split, if any. It overrides the split of the image's folder."""
    path: Path
    kind: LabelFormat
    labels: Labels


def _stem(path: Path) -> str:
    return path.stem.removeprefix("GT_") if path.suffix.lower() == ".mat" else path.stem


class LabelPairing:
    """Reads the files that may hold labels, and collects a ``Pair`` for each labelled image.

    ``version`` is the DOTA version wanted. Predictions are skipped unless ``accept_predictions``.
    """

    def __init__(
        self,
        inventory: Inventory,
        declarations: Declarations,
        findings: Findings,
        need_images: bool,
        version: str | None,
        accept_predictions: bool,
    ) -> None:
        self.inventory, self.declarations, self.findings = inventory, declarations, findings
        self.need_images, self.version = need_images, version
        self.accept_predictions = accept_predictions
        self.found: list[Pair] = []
        self.areas: list[Pair] = []
        """From map layers that only mark which part of an image has been labelled."""
        self.whole_scenes: list[Pair] = []
        self.unknown: list[InputError] = []
        self.predictions: list[Path] = []
        self._frame, self._place = functools.cache(ExifFrame), functools.cache(find_georeference)
        self._rank, self._split_of = functools.cache(self._rank_of), inventory.split_of_folder
        self._images = inventory.images
        # The scenes that the images were cut from. Their label files need no image of their own.
        self._tiled = {dota.tile_of(each.stem).scene for each in self._images}

    def _rank_of(self, folder: Path) -> int:
        names = [self.inventory.root.absolute().name.lower(), *self.inventory.folders(folder)]
        return folder_names.label_rank(names, self.version)

    def read(self, files: Sequence[Path], named: bool) -> None:
        """Read the files. If the user ``named`` one, it is an error for it not to hold labels."""
        files = [path for path in files if named or self._may_hold_labels(path)]
        image_of = {path: self._image_of(path) for path in files}
        # First the files that are named after an image.
        chosen = self._best_ranked({path: image for path, image in image_of.items() if image})
        for path in chosen:
            with self.findings.catching():
                self._read(path, image_of[path], named or self._in_label_folder(path))
        in_use = {(path.parent, path.suffix.lower()) for path in chosen}
        labelled = {
            pair.image.parent
            for pair in self.found
            if pair.image and pair.kind.one_file_per_image and self._in_label_folder(pair.path)
        }
        folders = {image.parent for image in self._images} - labelled
        needs_more = not labelled or any(self._split_of(each) != "test" for each in folders)
        # Then the others, such as a COCO file or a map layer, for image folders not yet labelled.
        for path in (each for each in files if image_of[each] is None):
            among_labels = (path.parent, path.suffix.lower()) in in_use or (
                self._in_label_folder(path) and not self._outranked(path, in_use)
            )
            is_area = class_key(path.stem).endswith(AREA_CLASSES)
            with self.findings.catching():
                if path.suffix.lower() in (".txt", ".mat"):
                    if named or among_labels or not self._images or _stem(path) in self._tiled:
                        self._read(path, None, True)
                elif needs_more or is_area or (path.parent, path.suffix.lower()) in in_use:
                    self._read(path, None, named, labelled)
                else:
                    self.findings.leave_out(_SPARE, path)
        self._explain_if_empty()

    def _in_label_folder(self, path: Path) -> bool:
        return self._rank(path.parent) < NO_LABEL_FOLDER

    def _outranked(self, path: Path, in_use: set[tuple[Path, str]]) -> bool:
        """Whether the file belongs to another set of labels than the one in use."""
        if self.declarations.manifest:
            return bool(in_use)
        splits, rank = (self._split_of(path.parent), ""), self._rank(path.parent)
        return any(self._split_of(each) in splits and self._rank(each) < rank for each, _ in in_use)

    def _may_hold_labels(self, path: Path) -> bool:
        name, folders = path.name.lower(), self.inventory.folders(path.parent)
        if (
            path.suffix.lower() not in table.SUFFIXES
            or {"meta", "imagesets", yolo.SCORES}.intersection(folders)
            or name.endswith((".aux.xml", ".shp.xml"))
            or path in self.declarations.lists
            or is_class_list(path)
        ):
            return False
        is_result = TASK_FILE.fullmatch(name) or name.endswith(".tif.txt")
        if is_result or (self.declarations.is_predicted(path) and not self.accept_predictions):
            self._skip_predictions(path)
            return False
        is_note = path.suffix.lower() == ".txt" and _NOT_LABELS.fullmatch(path.stem.lower())
        return not is_note or bool(self.inventory.image_beside(path.stem, path))

    def _skip_predictions(self, path: Path) -> None:
        self.predictions.append(path)
        self.findings.leave_out(_PREDICTED, path)

    def _image_of(self, path: Path) -> Path | None:
        with self.findings.catching():
            image = self.inventory.image_beside(_stem(path), path)
            splits = {self._split_of(each.parent) for each in (path, image or path)}
            # An image of the same name in another split is a different image.
            if len(splits - {""}) < 2 or (image and yolo_label_path(image) == path):
                return image
        return None

    def _best_ranked(self, image_of: dict[Path, Path]) -> list[Path]:
        """For each folder of images, the files of its best-ranked set of labels."""
        ranks: dict[Path, int] = {}
        best: dict[Path, int] = {}
        for path, image in image_of.items():
            rank, as_text = self._rank(path.parent), path.with_suffix(".txt")
            expected = yolo_label_path(image), image.with_suffix(".txt")
            is_declared = self.declarations.manifest and as_text in expected
            if is_declared and path.suffix.lower() == ".txt" and rank >= 0:
                rank = _DECLARED_RANK + expected.index(as_text)
            ranks[path], best[image.parent] = rank, min(rank, best.get(image.parent, rank))
        beaten = {path for path, image in image_of.items() if ranks[path] > best[image.parent]}
        suffixes = {path.suffix.lower() for path in ranks.keys() - beaten}
        # Files beside the images may be mere notes, unless they are of the winners' type.
        rivals = (
            it for it in beaten if ranks[it] < NO_LABEL_FOLDER or it.suffix.lower() in suffixes
        )
        for folder in {path.parent for path in rivals}:
            self.findings.leave_out("Other sets of labels for the same images", folder)
        return [path for path in ranks if path not in beaten]

    def _read(
        self, path: Path, image: Path | None, must_be_labels: bool, skipped: Container[Path] = ()
    ) -> None:
        """Read one file. Its labels for images in the ``skipped`` folders are dropped."""
        is_text = path.suffix.lower() == ".txt"
        declared = self.declarations.for_folder(path.parent) if is_text else Declared()
        size = (lambda: self._frame(image).displayed_size) if image else None
        source = LabelFile(path, self.findings, size, declared)
        if (kind := table.format_of(source)) is None:
            if must_be_labels:
                raise table.unknown(source)
            self.unknown.append(table.unknown(source))
            self.findings.leave_out("Files in no label format that we know", path)
            return
        if not self.accept_predictions and kind.is_predicted(source):
            self._skip_predictions(path)
            return
        split = self._split_of(path.parent)
        if not (kind.one_file_per_image or image):
            split = folder_names.split_within(path.stem) or split
        if is_text and not image and self.need_images and _stem(path) not in self._tiled:
            raise self._missing(_stem(path), path)
        if kind is layers.FORMAT:
            pairs = self._layer_pairs(layers.read_layers(source), image, split)
        elif kind in (csv_labels.BOXES, csv_labels.POINTS):
            pairs = self._table_pairs(kind, source, image, split)
        else:
            pairs = (
                pair
                for entry in table.read(kind, source)
                for pair in self._record_pairs(entry, kind, source, image, split)
            )
        for pair in pairs:
            if pair.kind is layers.FORMAT and pair.labels.area and not len(pair.labels.objects):
                self.areas.append(pair)
            elif pair.image and pair.image.parent in skipped:
                self.findings.leave_out(_SPARE, path)
            else:
                self.found.append(pair)

    def _missing(self, name: str, path: Path) -> InputError:
        return InputError(
            f"{path} labels an image that is not in {self.inventory.root}: {name}. "
            "Add the image or remove its labels."
        )

    def _table_pairs(
        self, kind: LabelFormat, source: LabelFile, beside: Path | None, split: str
    ) -> Iterator[Pair]:
        """A CSV file's coordinates may be pixels, or else those of a map."""
        entries = list(table.read(kind, source))
        images = [
            self._image_named(it, source.path, split) if it.image else beside for it in entries
        ]
        placed = {
            row: csv_labels.Placed(entry.labels, self._frame(it).displayed_size, self._place(it))
            for row, (entry, it) in enumerate(zip(entries, images, strict=True))
            if it
        }
        # A table that names no image can only belong to images by lying on them.
        is_loose = not placed and [it.image for it in entries] == [None]
        is_on_map = csv_labels.is_on_map(source, list(placed.values())) or (
            is_loose and len(entries[0].labels.objects) and any(map(self._place, self._images))
        )
        for row, (entry, image) in enumerate(zip(entries, images, strict=True)):
            if is_on_map and (image or entry.image is None or not self._images):
                layer = csv_labels.map_layer(source, entry.labels, placed.get(row))
                yield from self._layer_pairs([layer], image, split)
            else:
                yield from self._record_pairs(entry, kind, source, beside, split)

    def _record_pairs(
        self,
        entry: ImageRecord,
        kind: LabelFormat,
        source: LabelFile,
        image: Path | None,
        split: str,
    ) -> Iterator[Pair]:
        path, split = source.path, folder_names.split_within(entry.subset) or split
        name, one_file_per_image = _stem(path), kind.one_file_per_image or entry.image is None
        if entry.image is not None and not (one_file_per_image and image):
            image = self._image_named(entry, path, split)
            if not one_file_per_image:
                name = without_image_suffix(PureWindowsPath(entry.image).name)
        labels = entry.labels
        if (
            image
            and (kind.applies_exif_rotation or entry.size)
            and (len(labels.objects) or labels.area)
        ):
            labels = in_stored_pixels(entry, self._frame(image), path, self.findings)
        pair = Pair(image, name, "" if one_file_per_image and image else split, path, kind, labels)
        if image is None and name in self._tiled:
            self.whole_scenes.append(pair)
        elif image or not self.need_images:
            yield pair
        elif kind is xview.FORMAT:
            # xView's published labels include an image that was never released.
            self.findings.leave_out("Labelled images that are missing", name)
        else:
            self.findings.fault(str(self._missing(name, path)))

    def _image_named(self, entry: ImageRecord, path: Path, split: str) -> Path | None:
        inventory, name = self.inventory, entry.image or ""
        if entry.uploaded_as:
            own_copy = inventory.image_named(entry.uploaded_as, path, split)
            original = own_copy or inventory.image_named(name, path, split)
            return original or inventory.image_uploaded(name, path, split)
        return inventory.image_named(
            f"{entry.subset}/{name}" if entry.subset else name, path, split
        )

    def _layer_pairs(
        self, given: Iterable[layers.Layer], image: Path | None, split: str
    ) -> Iterator[Pair]:
        """A map layer labels the image of its name, or else those in its split that it touches."""
        for layer in given:
            path = layer.path
            if layer.is_predicted and not self.accept_predictions:
                self._skip_predictions(path)
                continue
            places = {image: read_georeference(image)} if image else self._places(path, split)
            found = layers.labels_on(layer, places, self.findings)
            for each, labels in (found or ({image: Labels.of()} if image else {})).items():
                yield Pair(each, each.stem, "" if image else split, path, layers.FORMAT, labels)

    def _places(self, path: Path, split: str) -> dict[Path, Georeference]:
        """The georeferences of the images that a map layer in that split may label."""
        images = [each for each in self._images if split and self._split_of(each.parent) == split]
        images = images or self._images
        folders, holds_images = self.inventory.folders, folder_names.holds_images
        preferred = [each for each in images if holds_images(folders(each.parent))]
        images = preferred or [each for each in images if each.parent.name != "density"]
        if not images:
            raise InputError(f"{path} is a map layer, and needs the GeoTIFF that it labels.")
        places = {each: place for each in images if (place := self._place(each))}
        return places or {images[0]: read_georeference(images[0])}

    def _explain_if_empty(self) -> None:
        if not self.found and not self.findings.faults:
            if self.predictions:
                raise InputError(
                    f"{self.predictions[0]} holds predictions, and there are no other labels. Once "
                    "you have corrected them, name them with --labels."
                )
            if self.unknown:
                raise self.unknown[0]


def merged_pair(pairs: Sequence[Pair]) -> Pair:
    """Combine one image's labels from several files. Map layers add up; other files must agree."""
    distinct: list[Pair] = []
    for pair in pairs:
        if not any(_agree(pair, other) and pair.path != other.path for other in distinct):
            distinct.append(pair)
    first, *others = distinct
    for other in others:
        same_stem = first.path.with_suffix("") == other.path.with_suffix("")
        are_layers = first.kind is other.kind is layers.FORMAT
        if not are_layers or (same_stem and first.path != other.path):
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
