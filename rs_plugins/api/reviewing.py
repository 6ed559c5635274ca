"""Where a model and the labels disagree."""

from pathlib import Path

import numpy as np

from rs_plugins.api.jobs import model_for
from rs_plugins.api.loading import PathLike, optional_path
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.formats.labels.record import classes_of, spelt_as
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import POINT_SIDE, POINTS
from rs_plugins.inference.model import Model
from rs_plugins.inference.review_files import LAYER, PAGE, TABLE, write_review
from rs_plugins.inference.validation import results_on, sources_of
from rs_plugins.scoring.disagreements import MATCH_IOU
from rs_plugins.scoring.review import Review, reviewed

# Squares round two points overlap by this much when they are about half a side apart.
_POINT_IOU = 0.3


def review(
    model: Model | PathLike,
    data: PathLike,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    split: str | None = None,
    labels: PathLike | None = None,
    bands: Choice | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Review:
    """Sort each disagreement between a model, at its own thresholds, and a dataset's labels.

    Args:
        data: A dataset in any format that we read.
        out: Gets ``review.html``, ``review.csv``, and for georeferenced scenes ``review.gpkg``.
        split: By default ``val``, or all of a dataset that has no splits.
        labels: The file or folder to take labels from.
    """
    folder, findings = optional_path(out), Findings()
    if folder and not overwrite:
        files = (folder / name for name in (PAGE, TABLE, LAYER))
        refuse_to_replace(files, "Choose another --out, or pass --overwrite.")
    dataset = read_dataset(Path(data), findings, labels=optional_path(labels))
    scenes = dataset.named(split, for_testing=True)
    findings.log()
    model = model_for(model, config, device, None, None)
    model.require_boxes()
    card, known = model.card, model.classes
    unknown = [name for name in classes_of(scenes) if spelt_as(known, name) not in known]
    as_points = card.kind == POINTS or any(each.labels.objects.are_points for each in scenes)

    def comparable(objects: Objects) -> Objects:
        if as_points:
            return objects.as_squares((card.object_length or POINT_SIDE) / card.preprocessing.zoom)
        return objects.upright() if card.upright else objects

    results, sources = (
        results_on(model, scenes, bands, title="Reviewing"),
        sources_of(model, scenes, bands),
    )
    images = {
        scene.name: (
            comparable(model.confident(found)),
            comparable(found),
            comparable(scene.objects(known + unknown)),
        )
        for scene, found in zip(scenes, results, strict=True)
    }
    thresholds = np.array([*card.thresholds.values(), *[1] * len(unknown)])
    result = reviewed(images, known + unknown, thresholds, _POINT_IOU if as_points else MATCH_IOU)
    if folder:
        with staged(folder) as scratch:
            title = f"Review of {dataset.root.absolute().name}" + f", {split}" * bool(split)
            write_review(scratch, result, sources, title)
    return result
