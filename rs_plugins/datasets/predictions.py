"""Reading predictions that were saved in a label format, such as COCO, YOLO or GeoJSON."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.listing import composed, without_image_suffix
from rs_plugins.files.text import FormatError, read_text
from rs_plugins.formats.labels import layers, manifest, table, yolo
from rs_plugins.formats.labels.label_file import Declared, LabelFile, in_stored_pixels
from rs_plugins.formats.labels.record import LabelledImage, Labels, classes_of, score_in
from rs_plugins.formats.results.detections import Detections
from rs_plugins.imagery.exif import ExifFrame
from rs_plugins.imagery.georeference import find_georeference

Images = Mapping[str, Path | None]


def read_predictions(place: Path, images: Images, findings: Findings) -> Detections | None:
    """Read a file or a folder that `predict` wrote. Returns None if it holds no such files."""
    files, declared = [place], Declared()
    if (place / "data.yaml").is_file() and (found := manifest.read_manifest(place / "data.yaml")):
        files, declared = sorted(place.glob("labels/**/*.txt")), found.declared
    elif place.is_dir():
        suffixes = table.SUFFIXES - {".txt", ".xml"}
        files = sorted(each for each in place.iterdir() if each.suffix.lower() in suffixes)
    parts: dict[str, LabelledImage] = {}
    kinds = {}
    for path in files:
        image = images.get(composed(path.stem))
        source = LabelFile(
            path, findings, partial(_displayed_size, image) if image else None, declared
        )
        if kind := table.format_of(source):
            kinds[path.suffix.lower(), kind.name] = path
            for name, labels in _in_file(source, kind, images):
                # A GeoPackage may hold a layer for each class.
                earlier = [parts[name].labels] if name in parts else []
                parts[name] = LabelledImage(name, None, path, Labels.joined([*earlier, labels]))
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise InputError(
            f"{place} holds both {first.name} and {second.name}. Name one file, or move the others."
        )
    if not kinds:
        return None
    classes = classes_of(parts.values())
    return Detections.of({name: each.objects(classes) for name, each in parts.items()}, classes)


def _displayed_size(image: Path) -> tuple[int, int]:
    return ExifFrame(image).displayed_size


def _in_file(
    source: LabelFile, kind: table.LabelFormat, images: Images
) -> Iterator[tuple[str, Labels]]:
    path = source.path
    if kind is layers.FORMAT:
        own = {path.stem: images[path.stem]} if path.stem in images else images
        names = {image: name for name, image in own.items() if image}
        places = {image: place for image in names if (place := find_georeference(image))}
        if not places:
            raise InputError(
                f"{path} is a map layer. Name the dataset's folder, with its GeoTIFFs."
            )
        for layer in layers.read_layers(source):
            for each, labels in layers.labels_on(layer, places, source.findings).items():
                yield names[each], labels
        return
    for entry in table.read(kind, source):
        name = (
            composed(path.stem)
            if kind.one_file_per_image or not entry.image
            else _name_of(entry.image, images)
        )
        image, labels = images.get(name), entry.labels
        # Our CSV files declare no size, and their coordinates need no EXIF rotation.
        if image and entry.size:
            labels = in_stored_pixels(entry, ExifFrame(image), path, source.findings)
        yield name, _with_yolo_scores(labels, path) if kind is yolo.FORMAT else labels


def _with_yolo_scores(labels: Labels, path: Path) -> Labels:
    folder = next((each for each in path.parents if each.name == "labels"), None)
    if not (
        folder and (scores := folder.with_name(yolo.SCORES) / path.relative_to(folder)).is_file()
    ):
        return labels
    try:
        values = np.array(list(map(score_in, read_text(scores).split())))
    except FormatError as fault:
        raise InputError(f"{scores}: {fault}.") from None
    if len(values) != len(labels.objects):
        raise InputError(
            f"{scores} has {len(values)} scores for {len(labels.objects)} boxes in {path}."
        )
    return replace(labels, objects=replace(labels.objects, scores=values))


def _name_of(given: str, images: Images) -> str:
    """The key in ``images`` for a path, which has a prefix of folders if its stem is not unique."""
    if given in images:
        return given
    *folders, last = PureWindowsPath(given).parts or [""]
    stem = without_image_suffix(last)
    options = (
        "-".join([*folders[start:end], stem])
        for start in range(len(folders))
        for end in range(len(folders), start, -1)
    )
    return next((each for each in options if each in images), stem)
