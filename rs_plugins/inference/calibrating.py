"""Fitting a density model's floors and gains to its training images."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.inference.model import Model
from rs_plugins.inference.running import Team
from rs_plugins.inference.validation import results_on
from rs_plugins.scenes import calibration
from rs_plugins.scenes.density import DensityMap

_MOST_SCENES = 400


def calibrated(model: Model, scenes: Sequence[LabelledImage], team: Team) -> Model:
    scenes, count = scenes[:: math.ceil(len(scenes) / _MOST_SCENES)], len(model.classes)

    def by_floor(job: object, density: DensityMap) -> np.ndarray:
        parts = (calibration.counts_by_floor(piece.density) for piece in density.pieces)
        return sum(parts, np.zeros((count, len(calibration.FLOORS))))

    raw = replace(model, card=replace(model.card, density_floors=None, density_gains=None))
    counted = np.array(results_on(raw, scenes, None, team, "Calibrating", by_floor))
    labelled = [np.bincount(each.objects(model.classes).labels, minlength=count) for each in scenes]
    floors, gains = calibration.fitted(counted, np.array(labelled))
    return replace(model, card=replace(model.card, density_floors=floors, density_gains=gains))
