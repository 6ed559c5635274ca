"""From image files to their detections."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rs_plugins.api.batches import Arrays, Batch
from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import Model, load_model
from rs_plugins.api.processes import join_group
from rs_plugins.api.progress import Progress
from rs_plugins.api.results import PICTURES, Output, Prediction
from rs_plugins.formats.files import find_images
from rs_plugins.formats.objects import Objects
from rs_plugins.scenes.views import views_for


def predict(
    model: Model | PathLike,
    images: Sequence[PathLike] | PathLike,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    format: str = "dota",
    min_score: float | None = None,
    draw: bool = False,
    tta: bool = False,
    scales: Sequence[float] | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    tile_size: int | None = None,
    tile_overlap: int | None = None,
    overwrite: bool = False,
    launcher: str = "none",
) -> Prediction:
    """Detect in scenes of any size.

    Args:
        model: A loaded model, or the path of a ``model.pth``.
        images: Files, and folders to search.
        out: A folder to write to. An interrupted call with the same arguments goes on from there.
        config: Makes ``model`` any MMRotate or MMDetection checkpoint.
        format: ``dota``, ``xview``, ``geojson``, ``gpkg`` or ``csv``.
        min_score: Keep detections from this score up. By default the first two formats keep
            everything, and the others and the pictures what passes the model's own thresholds.
        draw: Also write ``pictures/<image>.png``.
        tta: Let quarter turns, flips and scales vote.
        scales: The magnifications that vote.
        gsd: Metres a pixel, in place of what the images say.
        bands: Those to read as red, green and blue, or one as grey, counted from 1.
        tile_size: In place of the model's.
        tile_overlap: In place of the model's.
        overwrite: Replace the files of an earlier run.
        launcher: ``pytorch`` shares the images among torchrun's processes.

    Returns:
        What the format keeps, by image name.

    Raises:
        SomeImagesFailed: Once the other images are done.
    """
    places = list(map(Path, [images] if isinstance(images, str | Path) else images))
    paths = find_images(places, excluding=[Path(out, PICTURES)] if out else [])
    views = views_for(tta, scales)
    join_group(launcher)
    model = model if isinstance(model, Model) else load_model(model, config)
    model = model.with_tiles(tile_size, tile_overlap)
    output = Output(model, Path(out or ""), format, min_score, draw, bands)
    progress = None
    if out is not None:
        settings = (model.identity, views, gsd, bands, format, min_score, draw)
        progress = Progress(Path(out), settings, places)
        progress.claim(output.files(list(paths.values())), overwrite)

    def detect(path: Path, advance: Callable[[float], object]) -> Arrays:
        output.check(path)
        found = output.model.detect(
            path, tta=tta, scales=scales, gsd=gsd, bands=bands, advance=advance
        )
        if progress:
            output.write_image(path, found)
        return vars(found)

    batch = Batch(paths, progress, shared=launcher != "none")
    found = {
        name: output.kept(Objects(**each)) for name, each in batch.run("Predicting", detect).items()
    }
    result = Prediction(found, paths, model, bands)
    batch.finish(result, lambda: output.write_all(result))
    return result
