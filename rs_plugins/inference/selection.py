"""Which detections are shown to people: the sure ones, and one for each object."""

from typing import TypeVar

import numpy as np

from rs_plugins.formats.labels.record import class_key
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_partners, survivors
from rs_plugins.inference.card import ModelCard

# Boxes of two classes that overlap by more than this are of one object.
SAME_OBJECT = 0.5
Found = TypeVar("Found", bound=Objects)


def confident(objects: Found, card: ModelCard, min_score: float | None = None) -> Found:
    thresholds = np.array(list(card.thresholds.values()))
    least = thresholds[objects.labels] if min_score is None else min_score
    objects = objects[objects.scores >= least]
    return objects[~_has_rival(objects, card)]


def _has_rival(objects: Objects, card: ModelCard) -> np.ndarray:
    """Whether a surer box of another class shows the same object."""
    beaten = np.ones(len(objects), bool)
    beaten[kept := survivors(objects.quads, objects.scores, SAME_OBJECT)] = False
    if beaten.any():
        keys = [class_key(name) for name in card.classes]
        allowed = np.eye(len(keys), dtype=bool)
        for pair in card.nested_classes:
            members = np.isin(keys, list(map(class_key, pair)))
            allowed |= np.outer(members, members)
        losers, winners = objects[beaten], objects[kept]
        rivals, _ = best_partners(
            losers.quads, np.zeros(len(losers)), winners.quads, np.zeros(len(winners))
        )
        beaten[beaten] = ~allowed[losers.labels, winners.labels[rivals]]
    return beaten
