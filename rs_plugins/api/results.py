"""The result of a prediction, and the files that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import Model
from rs_plugins.errors import InputError
from rs_plugins.formats import layers, xview
from rs_plugins.formats.detections import Detections, task_file_name, task_files, write_detections
from rs_plugins.formats.drawing import write_pictures
from rs_plugins.formats.georeference import find_georeference, read_georeference
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.outputs import refuse_to_replace, staged

LEADERBOARD_FORMATS = ("dota", "xview")
MAP_LAYERS = {"geojson": layers.write_geojson, "gpkg": layers.write_geopackage}
FORMATS = (*LEADERBOARD_FORMATS, *MAP_LAYERS, "csv")
PICTURES, TABLE = "pictures", "detections.csv"


@dataclass(frozen=True)
class Output:
    """What to write, and where."""

    model: Model
    folder: Path
    format: str
    min_score: float | None
    draw: bool
    bands: Sequence[int] | None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"Unknown format {self.format!r}. Choose from {list(FORMATS)}.")
        self.model.detector  # noqa: B018 (a counter is refused before any image is read)
        if self.format == "xview":
            xview.type_ids(self.model.classes)

    def kept(self, found: Objects, for_people: bool = False) -> Objects:
        everything = self.format in LEADERBOARD_FORMATS and self.min_score is None
        return (
            found if everything and not for_people else self.model.confident(found, self.min_score)
        )

    def _file_of(self, image: Path) -> str:
        return f"{image.name}.txt" if self.format == "xview" else f"{image.stem}.{self.format}"

    def _earlier_task_files(self) -> list[str]:
        return [path.name for files in task_files(self.folder).values() for path in files.values()]

    def files(self, images: Sequence[Path]) -> list[Path]:
        """Those that it may replace, from its folder."""
        if self.format == "dota":
            names = [*map(task_file_name, self.model.classes), *self._earlier_task_files()]
        else:
            names = [TABLE] if self.format == "csv" else list(map(self._file_of, images))
        folders = (Path(PICTURES), Path(PICTURES, "close-ups")) if self.draw else ()
        return [
            *map(Path, names),
            *(folder / f"{image.stem}.png" for folder in folders for image in images),
        ]

    def check(self, image: Path) -> None:
        if self.format in MAP_LAYERS:
            read_georeference(image)

    def write_image(self, image: Path, found: Objects) -> None:
        classes = self.model.classes
        with staged(self.folder) as scratch:
            path = scratch / self._file_of(image)
            if self.format in MAP_LAYERS:
                MAP_LAYERS[self.format](path, self.kept(found), classes, read_georeference(image))
            elif self.format == "xview":
                xview.write_detections(path, self.kept(found), classes)
            if self.draw:
                with self.model.detector.opened(image, self.bands) as raster:
                    shown = self.kept(found, for_people=True)
                    write_pictures(
                        scratch / PICTURES, image.stem, raster, shown, classes, scores=True
                    )

    def write_all(self, result: "Prediction") -> None:
        """The files that hold every image's detections."""
        kept = {name: self.kept(found) for name, found in result.items()}
        stale: set[str] = set()
        with staged(self.folder) as scratch:
            if self.format == "dota":
                written = write_detections(scratch, Detections.of(kept, result.classes))
                stale = set(self._earlier_task_files()) - set(written)
            elif self.format == "csv":
                places = {name: find_georeference(result.images[name]) for name in kept}
                layers.write_csv(scratch / TABLE, kept, result.classes, places)
        # Another model's classes would be scored as this one's.
        for name in stale:
            (self.folder / name).unlink()


class Prediction(dict[str, Objects]):
    """The detections of each image, by its name."""

    def __init__(
        self,
        found: dict[str, Objects],
        images: dict[str, Path],
        model: Model,
        bands: Sequence[int] | None,
    ) -> None:
        super().__init__(found)
        self.images, self.classes = images, model.classes
        self._model, self._bands = model, bands

    def confident(self) -> "Prediction":
        """Those at or above their class's threshold."""
        found = {name: self._model.confident(each) for name, each in self.items()}
        return Prediction(found, self.images, self._model, self._bands)

    def write(
        self,
        out: PathLike,
        format: str = "dota",
        *,
        min_score: float | None = None,
        draw: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write them as :func:`predict` would."""
        output = Output(self._model, Path(out), format, min_score, draw, self._bands)
        images = [self.images[name] for name in self]
        if not overwrite:
            paths = (output.folder / path for path in output.files(images))
            refuse_to_replace(paths, "Choose another folder, or pass overwrite=True.")
        for image, found in zip(images, self.values(), strict=True):
            output.write_image(image, found)
        output.write_all(self)
