"""Each class's score threshold, chosen so that it holds on other images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# Thresholds are tried evenly in the logarithm of their odds.
_LOGITS = np.linspace(-6, 9, 601)
_TRIED = 1 / (1 + np.exp(-_LOGITS))
# The good range is where F1 is within this of its best.
_GOOD = 0.02
# A class of this many objects goes half way to the pooled value.
_POOLED_WEIGHT = 10


def _counts(curve: Any) -> np.ndarray:
    """``(2, thresholds)``: twice the hits, and the detections plus the objects."""
    kept = np.searchsorted(-curve.scores, -_TRIED, side="right")
    return np.stack([2 * np.append(0, curve.correct.cumsum())[kept], kept + curve.objects])


def _middle(counts: np.ndarray) -> float:
    f1 = counts[0] / counts[1]
    return float(np.average(_LOGITS, weights=(f1 - f1.max() + _GOOD).clip(min=0)))


def fit_thresholds(curves: Mapping[str, Any]) -> dict[str, float]:
    """The middle of the range with a good F1. A rare class is pulled towards that of all."""
    counts = {name: _counts(curve) for name, curve in curves.items()}
    if not any(each[0].any() for each in counts.values()):
        return {}
    pooled, thresholds = _middle(sum(counts.values())), {}  # type: ignore[arg-type]
    for name, each in counts.items():
        objects = curves[name].objects if each[0].any() else 0
        logit = (objects * _middle(each) + _POOLED_WEIGHT * pooled) / (objects + _POOLED_WEIGHT)
        thresholds[name] = round(float(1 / (1 + np.exp(-logit))), 4)
    return thresholds
