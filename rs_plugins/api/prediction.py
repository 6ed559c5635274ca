"""From image files to a folder of detections."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from rs_plugins.api.configs import PathLike
from rs_plugins.api.model import Model, load_model
from rs_plugins.formats import dota
from rs_plugins.formats.drawing import draw_objects, write_png
from rs_plugins.formats.images import find_images, read_image
from rs_plugins.formats.objects import Objects
from rs_plugins.formats.outputs import refuse_to_replace, staged


def predict(
    model: Model | PathLike,
    images: Sequence[PathLike] | PathLike,
    out: PathLike,
    *,
    min_score: float | None = None,
    draw: bool = False,
    overwrite: bool = False,
) -> dict[str, Objects]:
    """Detect in image files and folders, and write DOTA's ``Task1_<class>.txt`` files to ``out``.

    Args:
        model: A loaded model, or the path of a ``model.pth``.
        images: Files, and folders to search.
        out: The folder to write to.
        min_score: Keep only detections from this score up. By default the files hold everything,
            and pictures show what passes the model's own thresholds.
        draw: Also write ``pictures/<image>.png``.
        overwrite: Replace the detections and pictures of an earlier run.

    Returns:
        What was written, by image name.
    """
    out = Path(out)
    paths = find_images(map(Path, [images] if isinstance(images, str | Path) else images))
    earlier = set(out.glob(dota.DETECTION_FILES))
    pictures = {name: Path("pictures", f"{name}.png") for name in paths} if draw else {}
    if not overwrite:
        taken = [*sorted(earlier), *(out / picture for picture in pictures.values())]
        refuse_to_replace(taken, "Choose another --out, or pass --overwrite.")
    model = model if isinstance(model, Model) else load_model(model)

    detections = {}
    with staged(out) as scratch:
        (scratch / "pictures").mkdir()
        for name, path in track(
            paths.items(), "Predicting", console=Console(stderr=True), transient=True
        ):
            image = read_image(path)
            found = model.detect(image)
            detections[name] = found if min_score is None else found[found.scores >= min_score]
            if draw:
                shown = model.confident(found) if min_score is None else detections[name]
                write_png(scratch / pictures[name], draw_objects(image, shown, model.classes))
        dota.write_detections(scratch, detections, model.classes)
        written = {out / path.name for path in scratch.glob(dota.DETECTION_FILES)}
    # Another model's classes would be scored as this one's.
    for path in earlier - written:
        path.unlink()
    return detections
