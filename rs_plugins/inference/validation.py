"""A model's results on labelled images, by the same path that `predict` takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.card import DENSITY
from rs_plugins.inference.model import Model
from rs_plugins.inference.running import Team
from rs_plugins.inference.sources import Opener, Source
from rs_plugins.inference.sweep import Request
from rs_plugins.scenes.density import totals
from rs_plugins.scenes.regions import Region


def sources_of(
    model: Model, scenes: Sequence[LabelledImage], bands: Choice | None = None
) -> list[Source]:
    opener = Opener(model.card.preprocessing, bands)
    return [opener.file(each.image_path, each.labels.ground_resolution) for each in scenes]


def results_on(
    model: Model,
    scenes: Sequence[LabelledImage],
    bands: Choice | None = None,
    team: Team | None = None,
    title: str = "Validating",
    finish: Any = None,
) -> list[Any]:
    """Each one's detections or counts, in its labelled part; or what ``finish`` makes of them."""
    sources = sources_of(model, scenes, bands)
    parts = {
        source.path: part
        for scene, source in zip(scenes, sources, strict=True)
        if (part := scene.labels.labelled_part(*source.size)) is not None
    }

    def area(source: Source) -> Region | None:
        return Region(np.array([parts[source.path]])) if source.path in parts else None

    def plainly(job: object, result: Any) -> Any:
        return totals(result, len(model.classes)) if model.card.kind == DENSITY else result

    request = Request(area=area, team=team or Team(), title=title)
    by_number = {str(number): source for number, source in enumerate(sources)}
    results, failures = model.process(by_number, finish or plainly, request)
    if failures:
        raise InputError(next(iter(failures.values())))
    return list(results.values())
