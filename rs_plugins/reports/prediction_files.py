"""The files that a prediction makes."""

from collections.abc import Mapping
from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import Stage
from rs_plugins.formats.results.table import RESULT_FORMATS, ImageResult, LayerFormat
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.reports.pictures import write_pictures

PICTURES = "pictures"


class PredictionFiles:
    def __init__(
        self,
        task: DetectionTask,
        folder: Path,
        format: str,
        draw: bool = False,
        mosaic: bool = False,
    ) -> None:
        if format not in RESULT_FORMATS:
            raise InputError(f"Unknown format {format!r}. Choose from {list(RESULT_FORMATS)}.")
        self.task, self.draw = task, draw
        self.format = RESULT_FORMATS[format](folder, task.card.classes)
        self.is_layer = isinstance(self.format, LayerFormat)
        self.mosaic_file = f"mosaic.{format}" if mosaic else None
        if mosaic and not self.is_layer:
            raise InputError("A mosaic is written as a map layer. Pass --format gpkg or geojson.")

    def kept(self, found: Objects) -> Objects:
        if self.format.keeps_all:
            return found[found.scores >= (self.task.min_score or 0)]
        return self.task.counted(found)

    def _result(self, name: str, source: SceneSource, found: Objects) -> ImageResult:
        is_shown = self.format.holds_points and not self.format.keeps_all
        objects = self.task.shown(found) if is_shown else self.kept(found)
        place = source.placed() if self.is_layer else source.place
        return ImageResult(
            name, source.path or Path(), place, objects, self.task.measured_at(source.resolution)
        )

    def files(self, sources: Mapping[str, SceneSource]) -> list[Path]:
        """Those that it may replace, relative to its folder."""
        if self.format.names_images and not all(each.path for each in sources.values()):
            raise InputError("A mosaic has no image file to label. Write it as gpkg or geojson.")
        images = {name: each.path or Path() for name, each in sources.items()}
        names = [self.mosaic_file] if self.mosaic_file else self.format.files(images)
        folders = (PICTURES, f"{PICTURES}/close-ups") if self.draw else ()
        return list(map(Path, names + [f"{at}/{name}.png" for at in folders for name in sources]))

    def write_image(self, stage: Stage, name: str, source: SceneSource, found: Objects) -> None:
        files = [] if self.mosaic_file else self.format.files_of(name, source.path or Path())
        if not (files or self.draw):
            return
        with stage() as scratch:
            for file in files:
                (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            if files:
                paths = [scratch / each for each in files]
                self.format.write_image(paths, self._result(name, source, found))
            if self.draw:
                with source.open() as scene:
                    shown, classes = self.task.shown(found), self.format.classes
                    write_pictures(
                        scratch / PICTURES,
                        name,
                        scene,
                        shown,
                        classes,
                        source.resolution,
                        scores=True,
                    )

    def write_common(
        self, stage: Stage, sources: Mapping[str, SceneSource], found: Mapping[str, Objects]
    ) -> None:
        """The files that hold every image's detections."""
        images, stale = [self._result(name, sources[name], found[name]) for name in found], []
        with stage() as scratch:
            if self.mosaic_file and isinstance(self.format, LayerFormat):
                self.format.write_mosaic(scratch / self.mosaic_file, images)
            else:
                stale = self.format.write_common(scratch / self.format.common_file, images)
        for path in stale:
            path.unlink()
