"""From image files to their detections."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rs_plugins.api.jobs import Images, Run, model_for
from rs_plugins.api.loading import PathLike
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.detected import Detected, as_png, contact_sheet, geodataframe
from rs_plugins.inference.model import Model
from rs_plugins.inference.outputs import PICTURES, Output
from rs_plugins.inference.running import Job
from rs_plugins.inference.selection import confident
from rs_plugins.inference.sources import Opener, Source
from rs_plugins.scenes.views import views_for


class Prediction(dict[str, Detected]):
    """The detections of each image, by its name. In a notebook it shows itself as a picture."""

    def __init__(self, found: dict[str, Detected], card: ModelCard) -> None:
        super().__init__(found)
        self.classes, self._card = list(card.classes), card

    @property
    def _sources(self) -> dict[str, Source]:
        return {name: each.source for name, each in self.items()}

    def confident(self) -> "Prediction":
        """Those at or above their class's threshold, one for each object."""
        return Prediction(
            {name: confident(each, self._card) for name, each in self.items()}, self._card
        )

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
        """Write them as ``predict`` would."""
        output, sources = Output(self._card, Path(out), format, min_score, draw), self._sources
        if not overwrite:
            paths = (output.folder / path for path in output.files(sources))
            refuse_to_replace(paths, "Choose another folder, or pass overwrite=True.")
        for name, found in self.items():
            output.write_image(lambda: staged(output.folder), name, sources[name], found)
        output.write_all(lambda: staged(output.folder), sources, self)


def predict(
    model: Model | PathLike,
    images: Images,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    format: str | None = None,
    min_score: float | None = None,
    draw: bool = False,
    tta: bool = False,
    scales: Sequence[float] | None = None,
    gsd: float | None = None,
    bands: Choice | None = None,
    area: PathLike | None = None,
    mosaic: bool = False,
    tile_size: int | None = None,
    tile_overlap: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    launcher: str = "none",
) -> Prediction:
    """Detect in scenes of any size.

    Args:
        model: A loaded model, or the path of a ``model.pth`` or an ONNX file.
        images: Files, and folders to search.
        out: A folder to write to. An interrupted call with the same arguments goes on from there.
        config: Makes ``model`` any MMRotate or MMDetection checkpoint.
        format: ``dota``, which is the default, ``xview``, ``geojson``, ``gpkg``, which is a
            mosaic's default, ``csv``, ``coco``, ``labelme`` or ``yolo-obb``.
        min_score: Keep detections from this score up. By default the first two formats keep
            everything, and the others and the pictures what passes the model's own thresholds.
        draw: Also write ``pictures/<image>.png``.
        tta: Let quarter turns, flips and scales vote.
        scales: The magnifications that vote.
        gsd: Metres a pixel, in place of what the images say.
        bands: Those to read, by number from 1 or by name, in place of the model's choice.
        area: A file of polygons. Only objects whose centres lie in them are looked for.
        mosaic: Take georeferenced sheets that touch or overlap as one scene, and write one layer.
        tile_size: In place of the model's.
        tile_overlap: In place of the model's.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
        overwrite: Replace the files of an earlier run.
        launcher: ``pytorch`` shares the tiles among torchrun's processes.

    Returns:
        What the format keeps, by image name.

    Raises:
        SomeImagesFailed: Once the other images are done.
    """
    run, views = Run(images, out, [PICTURES], area, launcher), views_for(tta, scales)
    model = model_for(model, config, device, tile_size, tile_overlap)
    model.require_boxes()
    card, format = model.card, format or ("gpkg" if mosaic else "dota")
    output = Output(card, Path(out or ""), format, min_score, draw, mosaic)
    sources = run.sources(Opener(card.preprocessing, bands, gsd), output.checked, mosaic)
    settings = model.identity, views, gsd, bands, format, min_score, draw, mosaic
    run.claim(settings, output.files(sources), overwrite)

    def finish(job: Job, found: Objects) -> Objects:
        if run.workspace:
            output.write_image(run.workspace.staged, job.name, job.source, found)
        return output.kept(found)

    found, failures = model.process(sources, finish, run.request("Predicting", views=views))
    run.failures |= failures
    result = Prediction(
        {
            name: Detected(**each.columns, card=card, source=sources[name], min_score=min_score)
            for name, each in found.items()
        },
        card,
    )
    run.finish(result, lambda workspace: output.write_all(workspace.staged, sources, result))
    return result
