"""From image files to their detections."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike
from rs_plugins.api.survey import ImagePaths, Survey, takes_options
from rs_plugins.files.outputs import locked, refuse_inputs, refuse_to_replace, staged
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.batches import Job
from rs_plugins.inference.detected import Detected, as_png, geodataframe
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.sources import locations_of
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.reports.pictures import contact_sheet
from rs_plugins.reports.prediction_files import PredictionFiles


class Prediction(dict[str, Detected]):
    """The detections of each image, by its name. In a notebook it shows itself as a picture."""

    classes: list[str]
    """The class names, which the labels index."""

    def __init__(self, found: Mapping[str, Detected], task: DetectionTask) -> None:
        super().__init__(found)
        self.classes, self._task = list(task.card.classes), task

    def confident(self) -> "Prediction":
        """Those at or above their class's threshold, with one class for each object."""
        task = replace(self._task, min_score=None)
        return Prediction({name: task.counted(each) for name, each in self.items()}, task)

    def to_geodataframe(self) -> Any:
        """What a map layer would hold, in the first scene's coordinates."""
        return geodataframe(self)

    def _repr_png_(self) -> bytes | None:
        return as_png(contact_sheet(list(self.values()))) if self else None

    def write(
        self,
        out: PathLike,
        format: str = "dota",
        *,
        min_score: float | None = None,
        draw: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write them as ``predict`` would.

        Args:
            out: The folder to write to.
            format: Any of ``predict``'s.
            min_score: Keep detections from this score up. By default it is as in the prediction.
            draw: Also write ``pictures/<image>.png``.
            overwrite: Replace files that are there.
        """
        task = self._task if min_score is None else replace(self._task, min_score=min_score)
        files, stage = PredictionFiles(task, Path(out), format, draw), partial(staged, Path(out))
        sources = {name: each.source for name, each in self.items()}
        paths = [out / path for path in files.files(sources)]
        refuse_inputs(paths, (path for each in locations_of(sources) for path in each.files))
        with locked(Path(out)):
            if not overwrite:
                refuse_to_replace(paths, "Choose another folder, or pass overwrite=True.")
            for name, found in self.items():
                files.write_image(stage, name, sources[name], found)
            files.write_common(stage, sources, self)


@takes_options
def predict(
    model: Model | PathLike,
    images: ImagePaths,
    out: PathLike | None = None,
    *,
    format: str | None = None,
    draw: bool = False,
    area: PathLike | None = None,
    mosaic: bool = False,
    **options: Any,
) -> Prediction:
    """Detect objects in scenes of any size.

    Args:
        model: A loaded model, or the path of a ``model.pth`` or an ONNX file.
        images: Files, and folders to search.
        out: A folder to write to. An interrupted call with the same arguments goes on from there.
        format: ``dota``, which is the default, ``xview``, ``geojson``, ``gpkg``, which is a
            mosaic's default, ``csv``, ``coco``, ``labelme``, ``anylabeling`` or ``yolo-obb``. The
            first two keep every detection, and the others those that pass the thresholds.
        draw: Also write ``pictures/<image>.png``.
        area: A file of polygons. Only objects whose centres lie in them are looked for.
        mosaic: Take georeferenced sheets that touch or overlap as one scene, and write one layer.
        **options: Any of :class:`Options`.

    Returns:
        What the format keeps, by image name.

    Raises:
        SomeImagesFailed: Once the other images are done.
    """
    with Survey(model, images, out, area, Options(**options)) as survey:
        task, format = survey.model.task.as_detector(), format or ("gpkg" if mosaic else "dota")
        files = PredictionFiles(task, Path(out or ""), format, draw, mosaic)
        sources = survey.sources(files.is_layer, mosaic)
        survey.claim((format, draw, mosaic), files.files(sources), locations_of(sources))

        def finish(job: Job, found: Objects, seen: object) -> Objects:
            if survey.workspace:
                files.write_image(survey.workspace.staged, job.name, job.source, found)
            return files.kept(found)

        found = survey.run(sources, finish, "Predicting").items()
        result = Prediction(
            {name: Detected(**it.columns, task=task, source=sources[name]) for name, it in found},
            task,
        )
        survey.finish(result, lambda stage: files.write_common(stage, sources, result))
    return result
