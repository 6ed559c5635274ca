"""The files that a prediction makes."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.formats.labels import coco, labelme, manifest, yolo
from rs_plugins.formats.results import layers, xview
from rs_plugins.formats.results.detections import (
    Detections,
    task_file_name,
    task_files,
    write_detections,
)
from rs_plugins.formats.results.pictures import write_pictures
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.orientation import Frame
from rs_plugins.inference.card import POINTS, ModelCard
from rs_plugins.inference.selection import confident
from rs_plugins.inference.sources import Source

LEADERBOARD_FORMATS = ("dota", "xview")
MAP_LAYERS = {"geojson": layers.write_geojson, "gpkg": layers.write_geopackage}
PICTURES = "pictures"
# format -> the file of each image, and the file of all images
_FILES = {
    "dota": ("", ""),
    "xview": ("{name}{suffix}.txt", ""),
    "geojson": ("{name}.geojson", ""),
    "gpkg": ("{name}.gpkg", ""),
    "csv": ("", "detections.csv"),
    "coco": ("", "detections.json"),
    "labelme": ("{name}.json", ""),
    "yolo-obb": ("labels/{name}.txt", "data.yaml"),
}
FORMATS = tuple(_FILES)

Stage = Callable[[], AbstractContextManager[Path]]
"""Gives a scratch folder whose files then move into place."""


@dataclass(frozen=True)
class Output:
    """What to write, and where."""

    card: ModelCard
    folder: Path
    format: str
    min_score: float | None = None
    draw: bool = False
    mosaic: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"Unknown format {self.format!r}. Choose from {list(FORMATS)}.")
        if self.mosaic and self.format not in MAP_LAYERS:
            raise InputError("A mosaic is written as a map layer. Pass --format gpkg or geojson.")
        if self.format == "xview":
            xview.type_ids(self.card.classes)

    def kept(self, found: Objects) -> Objects:
        if self.format in LEADERBOARD_FORMATS:
            return found[found.scores >= (self.min_score or 0)]
        return confident(found, self.card, self.min_score)

    def _shown(self, found: Objects) -> Objects:
        sure = confident(found, self.card, self.min_score)
        return sure.as_points() if self.card.kind == POINTS else sure

    def _file_of(self, name: str, source: Source | None) -> str:
        suffix = source.path.suffix if source and source.path else ""
        return "" if self.mosaic else _FILES[self.format][0].format(name=name, suffix=suffix)

    @property
    def _file_of_all(self) -> str:
        return f"mosaic.{self.format}" if self.mosaic else _FILES[self.format][1]

    def _earlier_task_files(self) -> list[str]:
        return [path.name for files in task_files(self.folder).values() for path in files.values()]

    def files(self, sources: Mapping[str, Source]) -> list[Path]:
        """Those that it may replace, from its folder."""
        names = [self._file_of_all, *(self._file_of(*each) for each in sources.items())]
        if self.format == "dota":
            names += [*map(task_file_name, self.card.classes), *self._earlier_task_files()]
        if self.format == "yolo-obb":
            names += [f"{yolo.SCORES}/{name}.txt" for name in sources]
        folders = (PICTURES, f"{PICTURES}/close-ups") if self.draw else ()
        names += [f"{folder}/{name}.png" for folder in folders for name in sources]
        return list(map(Path, filter(None, names)))

    def checked(self, source: Source) -> Source:
        if self.format in MAP_LAYERS:
            source.placed()
        return source

    def write_image(self, stage: Stage, name: str, source: Source, found: Objects) -> None:
        file, classes = self._file_of(name, source), self.card.classes
        if not (file or self.draw):
            return
        with stage() as scratch:
            if file:
                (scratch / file).parent.mkdir(exist_ok=True)
                self._write_file(scratch / file, source, found)
            if self.draw:
                with source.open() as scene:
                    write_pictures(
                        scratch / PICTURES, name, scene, self._shown(found), classes, True
                    )

    def _write_file(self, path: Path, source: Source, found: Objects) -> None:
        classes, image = self.card.classes, Path(source.path or "")
        if self.format in MAP_LAYERS:
            MAP_LAYERS[self.format](path, [(self._shown(found), source.placed())], classes)
        elif self.format == "xview":
            xview.write_detections(path, self.kept(found), classes)
        elif self.format == "labelme":
            frame, relative = Frame(image), os.path.relpath(image, self.folder)
            objects = frame.as_shown(self._shown(found))
            labelme.write_predictions(path, relative, frame.shown, objects, classes)
        else:
            frame = Frame(image)
            yolo.write(path, objects := frame.as_shown(self.kept(found)), frame.shown)
            # YOLO's trainers take no further column.
            (scores := path.parents[1] / yolo.SCORES / path.name).parent.mkdir()
            scores.write_text("".join(f"{each}\n" for each in objects.scores.tolist()))

    def write_all(
        self, stage: Stage, sources: Mapping[str, Source], found: Mapping[str, Objects]
    ) -> None:
        """The files that hold every image's detections."""
        classes, stale = list(self.card.classes), set[str]()
        with stage() as scratch:
            path = scratch / self._file_of_all
            if self.format == "dota":
                kept = {name: self.kept(each) for name, each in found.items()}
                written = write_detections(scratch, Detections.of(kept, classes))
                stale = set(self._earlier_task_files()) - set(written)
            elif self.mosaic:
                parts = [(self._shown(found[name]), sources[name].placed()) for name in found]
                MAP_LAYERS[self.format](path, parts, classes)
            elif self.format == "csv":
                shown = {name: self._shown(each) for name, each in found.items()}
                layers.write_csv(
                    path, shown, classes, {name: sources[name].place for name in found}
                )
            elif self.format == "coco":
                coco.write(path, _as_shown(sources, found, self.kept), classes, predicted=True)
            elif self.format == "yolo-obb":
                manifest.write_manifest(path, classes, (), predicted=True)
        # Another model's classes would be scored as this one's.
        for name in stale:
            (self.folder / name).unlink()


def _as_shown(
    sources: Mapping[str, Source], found: Mapping[str, Objects], kept: Callable[[Objects], Objects]
) -> list[tuple[str, tuple[int, ...], Objects]]:
    """Each image by its path from the folder that holds them all."""
    frames = {name: Frame(Path(sources[name].path or "").absolute()) for name in found}
    root = os.path.commonpath([frame.image.parent for frame in frames.values()])
    return [
        (frame.image.relative_to(root).as_posix(), frame.shown, frame.as_shown(kept(found[name])))
        for name, frame in frames.items()
    ]
