"""The formats in which detections are written, and reading back those of the leaderboards."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from rs_plugins.errors import InputError
from rs_plugins.formats.labels import coco, labelme, manifest, yolo
from rs_plugins.formats.results import detections, layers, xview
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.exif import ExifFrame
from rs_plugins.imagery.georeference import Georeference


class ImageResult(NamedTuple):
    name: str
    path: Path
    place: Georeference | None
    objects: Objects
    resolution: float | None
    """In metres a pixel, if the objects' lengths and widths can be known."""


@dataclass(frozen=True)
class ResultFormat:
    """Writes into a scratch folder, whose files will be moved into ``folder``."""

    folder: Path
    classes: Sequence[str]

    image_files: ClassVar[tuple[str, ...]] = ()
    """The names of each image's own files, with ``{name}`` and the image's ``{suffix}``."""
    common_file: ClassVar[str] = ""
    """The name of the file for all the images."""
    keeps_all: ClassVar[bool] = False
    """Whether it holds every candidate, as a leaderboard expects, or only the counted objects."""
    holds_points: ClassVar[bool] = True
    names_images: ClassVar[bool] = False
    """Whether it refers to each image's file."""

    def files(self, images: Mapping[str, Path]) -> list[str]:
        """Those that it may write or remove."""
        own = [each for item in images.items() for each in self.files_of(*item)]
        return [self.common_file, *own] if self.common_file else own

    def files_of(self, name: str, image: Path) -> list[str]:
        return [each.format(name=name, suffix=image.suffix) for each in self.image_files]

    def write_image(self, paths: Sequence[Path], image: ImageResult) -> None:
        """Write the files that ``image_files`` names."""

    def write_common(self, path: Path, images: Sequence[ImageResult]) -> list[Path]:
        """Write ``common_file``. Returns the files of earlier runs that are now out of date."""
        return []


class DotaFormat(ResultFormat):
    keeps_all = True

    def _earlier(self) -> list[Path]:
        return [
            path for files in detections.task_files(self.folder).values() for path in files.values()
        ]

    def files(self, images: Mapping[str, Path]) -> list[str]:
        return [
            *map(detections.task_file_name, self.classes),
            *(each.name for each in self._earlier()),
        ]

    def write_common(self, path: Path, images: Sequence[ImageResult]) -> list[Path]:
        found = detections.Detections.of({each.name: each.objects for each in images}, self.classes)
        written = detections.write_detections(path, found)
        # The files of another model's classes would be scored as if they were this one's.
        return [each for each in self._earlier() if each.name not in written]


class XViewFormat(ResultFormat):
    image_files, keeps_all = ("{name}{suffix}.txt",), True

    def files(self, images: Mapping[str, Path]) -> list[str]:
        xview.type_ids(self.classes)  # Refuses classes that xView lacks, before any work is done.
        return super().files(images)

    def write_image(self, paths: Sequence[Path], image: ImageResult) -> None:
        xview.write_detections(paths[0], image.objects, self.classes)


class LayerFormat(ResultFormat):
    """A map layer. It needs georeferencing, and can hold a mosaic."""

    image_files, write_layer = ("{name}.gpkg",), staticmethod(layers.write_geopackage)

    def write_image(self, paths: Sequence[Path], image: ImageResult) -> None:
        self.write_mosaic(paths[0], [image])

    def write_mosaic(self, path: Path, images: Sequence[ImageResult]) -> None:
        self.write_layer(
            path,
            [layers.Part(it.objects, it.place, it.resolution) for it in images if it.place],
            self.classes,
        )


class GeoJsonFormat(LayerFormat):
    image_files, write_layer = ("{name}.geojson",), staticmethod(layers.write_geojson)


class CsvFormat(ResultFormat):
    common_file = "detections.csv"

    def write_common(self, path: Path, images: Sequence[ImageResult]) -> list[Path]:
        layers.write_csv(
            path, {it.name: (it.objects, it.place, it.resolution) for it in images}, self.classes
        )
        return []


class CocoFormat(ResultFormat):
    common_file, holds_points, names_images = "detections.json", False, True

    def write_common(self, path: Path, images: Sequence[ImageResult]) -> list[Path]:
        coco.write(path, [(it.path, it.objects) for it in images], self.classes, predicted=True)
        return []


class LabelMeFormat(ResultFormat):
    image_files, names_images = ("{name}.json",), True
    rotatable = False

    def write_image(self, paths: Sequence[Path], image: ImageResult) -> None:
        frame, relative = ExifFrame(image.path), os.path.relpath(image.path, self.folder)
        objects = frame.to_displayed(image.objects)
        size = frame.displayed_size
        labelme.write_predictions(paths[0], relative, size, objects, self.classes, self.rotatable)


class AnyLabelingFormat(LabelMeFormat):
    rotatable = True


class YoloFormat(ResultFormat):
    # The scores have files of their own, since YOLO's trainers take no further column.
    image_files = tuple(
        f"{it}/{manifest.PREDICTED_SPLIT}/{{name}}.txt" for it in ("labels", yolo.SCORES)
    )
    common_file, holds_points, names_images = "data.yaml", False, True

    def files(self, images: Mapping[str, Path]) -> list[str]:
        return [manifest.IMAGE_LIST, *super().files(images)]

    def write_image(self, paths: Sequence[Path], image: ImageResult) -> None:
        frame = ExifFrame(image.path)
        if cut := yolo.write(paths[0], frame.to_displayed(image.objects), frame.displayed_size):
            logging.getLogger(__name__).warning(
                f"{image.name}: boxes that are cut to the image, as YOLO needs: {cut}."
            )
        paths[1].write_text("".join(f"{each}\n" for each in image.objects.scores.tolist()))

    def write_common(self, path: Path, images: Sequence[ImageResult]) -> list[Path]:
        split, listed = manifest.PREDICTED_SPLIT, manifest.IMAGE_LIST
        lines = (f"images/{split}/{each.name}{each.path.suffix}\n" for each in images)
        path.with_name(listed).write_text("".join(lines), encoding="utf-8")
        manifest.write_manifest(path, self.classes, {split: listed}, predicted=True)
        return []


RESULT_FORMATS: dict[str, type[ResultFormat]] = {
    "dota": DotaFormat,
    "xview": XViewFormat,
    "geojson": GeoJsonFormat,
    "gpkg": LayerFormat,
    "csv": CsvFormat,
    "coco": CocoFormat,
    "labelme": LabelMeFormat,
    "anylabeling": AnyLabelingFormat,
    "yolo-obb": YoloFormat,
}


def has_leaderboard_files(folder: Path) -> bool:
    return folder.is_dir() and bool(detections.task_files(folder) or xview.detection_files(folder))


def read_folder(folder: Path, task: int | None = None) -> tuple[detections.Detections, int]:
    """The detections, and the DOTA task that their boxes are for.

    Task 1's files are preferred, and serve for Task 2 where it has none.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds the detection files.")
    files = detections.task_files(folder)
    for each in {None: (1, 2), 1: (1,), 2: (2, 1)}[task]:
        if each in files:
            return detections.read_detections(files[each], each), each
    if task != 1 and (by_image := xview.detection_files(folder)):
        return xview.read_detections(by_image), 2
    raise InputError(
        f"{folder} holds no Task{task or 1}_<class>.txt files. `rs-plugins predict` writes them."
    )
