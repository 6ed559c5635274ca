"""From image files to their detections."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import get_dist_info
from rich.console import Console
from rich.progress import Progress as ProgressBar

from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import Model, load_model
from rs_plugins.api.processes import gathered, join_group
from rs_plugins.api.progress import Progress
from rs_plugins.api.results import PICTURES, Output, Prediction, SomeImagesFailed
from rs_plugins.errors import InputError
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
    paths = find_images(places, excluding=Path(out, PICTURES) if out else None)
    if gsd is not None and not 0 < gsd < math.inf:
        raise InputError(f"The ground resolution must be a positive number of metres, not {gsd}.")
    views = views_for(tta, scales)
    join_group(launcher)
    rank, processes = get_dist_info() if launcher != "none" else (0, 1)
    model = model if isinstance(model, Model) else load_model(model, config)
    model = model.with_tiles(tile_size, tile_overlap)
    output = Output(model, Path(out or ""), format, min_score, draw, bands)
    progress = None
    if out is not None:
        settings = (
            model.identity,
            model.detector.preprocessing,
            views,
            gsd,
            bands,
            format,
            min_score,
            draw,
        )
        progress = Progress(Path(out), (settings, [place.resolve() for place in places]))
        progress.claim(output.files(list(paths.values())), overwrite)

    own = dict(list(paths.items())[rank::processes])
    options = dict(tta=tta, scales=scales, gsd=gsd, bands=bands)
    outcomes = _detect_each(own, output, progress, options, show=rank == 0)
    if processes > 1:
        outcomes = {name: each for part in gathered(outcomes) for name, each in part.items()}
    found = {
        name: output.kept(each) for name in paths if isinstance(each := outcomes[name], Objects)
    }
    failures = {name: each for name, each in outcomes.items() if isinstance(each, str)}
    result = Prediction(found, paths, model, bands)
    if progress and rank == 0:
        if found:
            output.write_all(result)
        if not (found and failures):
            progress.finish()
    if failures:
        raise SomeImagesFailed(failures, result)
    return result


def _detect_each(
    paths: dict[str, Path],
    output: Output,
    progress: Progress | None,
    options: dict[str, Any],
    show: bool,
) -> dict[str, Objects | str]:
    """Each image's detections, or why it failed."""
    outcomes: dict[str, Objects | str] = {}
    with ProgressBar(console=Console(stderr=True), transient=True, disable=not show) as bar:
        task = bar.add_task("Predicting", total=len(paths))
        for name, path in paths.items():
            try:
                if progress and (arrays := progress.recall(path)):
                    found = Objects(**arrays)
                else:
                    output.check(path)
                    found = output.model.detect(
                        path, advance=functools.partial(bar.advance, task), **options
                    )
                    if progress:
                        output.write_image(path, found)
                        progress.record(path, vars(found))
                outcomes[name] = found
            except InputError as error:
                outcomes[name] = str(error)
            bar.update(task, completed=len(outcomes))
    return outcomes
