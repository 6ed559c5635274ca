"""Precision-recall curves, average precision (AP), and the choice of score thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# As in DOTA's devkit, arange makes 0.3, 0.6 and 0.7 slightly too large.
_RECALL_POINTS = np.arange(0.0, 1.1, 0.1)


class OperatingPoint(NamedTuple):
    threshold: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Curve:
    """One class's detections in descending order of score, without those of ignored objects."""

    scores: np.ndarray
    correct: np.ndarray
    objects: int
    eleven_points: bool = True
    """Whether AP is PASCAL VOC 2007's 11-point mean, or else the area under the curve."""

    @property
    def precision(self) -> np.ndarray:
        return self.correct.cumsum() / np.arange(1, len(self.correct) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.correct.cumsum() / self.objects

    @cached_property
    def average_precision(self) -> float:
        best_onwards = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        if self.eleven_points:
            return float(best_onwards[np.searchsorted(self.recall, _RECALL_POINTS)].mean())
        return float(best_onwards[:-1][self.correct].sum() / self.objects)

    def at(self, threshold: float) -> OperatingPoint:
        kept = self.correct[self.scores >= threshold]
        return OperatingPoint(
            threshold, float(kept.sum() / max(1, len(kept))), float(kept.sum() / self.objects)
        )


@dataclass(frozen=True)
class Report:
    curves: dict[str, Curve]
    """One for each class that has labelled objects."""
    unlabelled: dict[str, int] = field(default_factory=dict)
    """The number of detections of each class that has no labels. They do not change the mAP."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    """Named sets of classes whose mAP is also reported, such as xView's ``small``."""
    extras: dict[str, float] = field(default_factory=dict)
    """Further figures from validation, such as ``rpn_recall``."""
    given: Mapping[str, float] | None = None
    """Score thresholds to report at, instead of those fitted to these curves."""

    @property
    def ap(self) -> dict[str, float]:
        return {name: curve.average_precision for name, curve in self.curves.items()}

    @property
    def mean_ap(self) -> float:
        return float(np.mean(list(self.ap.values()))) if self.curves else 0.0

    @property
    def group_ap(self) -> dict[str, float]:
        ap = self.ap
        scored = {
            group: [ap[name] for name in names if name in ap]
            for group, names in self.groups.items()
        }
        return {group: float(np.mean(values)) for group, values in scored.items() if values}

    @cached_property
    def thresholds(self) -> Mapping[str, float]:
        return self.given or fit_thresholds(self.curves)

    @property
    def operating_points(self) -> dict[str, OperatingPoint]:
        known = self.thresholds
        return {name: curve.at(known[name]) for name, curve in self.curves.items() if name in known}

    @property
    def logged(self) -> dict[str, float]:
        """The figures for MMEngine's log, the main one first."""
        by_class = {f"AP/{name}": ap for name, ap in self.ap.items()}
        groups = {f"mAP/{group}": ap for group, ap in self.group_ap.items()}
        return {"mAP": self.mean_ap, **self.extras, **by_class, **groups}

    def as_dict(self, thresholds: bool = False) -> dict[str, Any]:
        points = {name: point._asdict() for name, point in self.operating_points.items()}
        optional = dict(
            groups=self.group_ap, unlabelled=self.unlabelled, best_f1=thresholds and points
        )
        figures = dict(mAP=self.mean_ap, AP=self.ap, **self.extras)
        return figures | {key: value for key, value in optional.items() if value}

    def table(self) -> list[list[str]]:
        points = self.operating_points
        rows = [["class", "AP", "objects", "threshold", "precision", "recall"]]
        for name, curve in self.curves.items():
            point = [f"{value:.3f}" for value in points.get(name, ())]
            rows.append([name, f"{curve.average_precision:.4f}", str(curve.objects), *point])
        means = {f"mAP {group}": value for group, value in self.group_ap.items()}
        totals = {**self.extras, **means, "mAP": self.mean_ap}
        return rows + [[name, f"{value:.4f}"] for name, value in totals.items()]


# The candidate thresholds are evenly spaced as logits.
_LOGITS = np.linspace(-6, 9, 601)
_CANDIDATES = 1 / (1 + np.exp(-_LOGITS))
# Thresholds whose F1 is within this of the best are averaged.
_F1_TOLERANCE = 0.02
# A class with this many objects is moved half way to the threshold of all classes pooled.
_POOLED_WEIGHT = 10


def _f1_terms(curve: Curve) -> np.ndarray:
    """The numerator and the denominator of F1 at each candidate threshold."""
    kept = np.searchsorted(-curve.scores, -_CANDIDATES, side="right")
    return np.stack([2 * np.append(0, curve.correct.cumsum())[kept], kept + curve.objects])


def _best_logit(counts: np.ndarray) -> float:
    f1 = counts[0] / counts[1]
    return float(np.average(_LOGITS, weights=(f1 - f1.max() + _F1_TOLERANCE).clip(min=0)))


def fit_thresholds(curves: Mapping[str, Curve]) -> dict[str, float]:
    """For each class, the middle of the range of thresholds whose F1 is nearly the best.

    A rare class gives a noisy estimate, so it is shrunk towards that of all classes pooled.
    """
    counts = {name: _f1_terms(curve) for name, curve in curves.items()}
    if not any(each[0].any() for each in counts.values()):
        return {}
    pooled, thresholds = _best_logit(sum(counts.values())), {}  # type: ignore[arg-type]
    for name, each in counts.items():
        objects = curves[name].objects if each[0].any() else 0
        logit = (objects * _best_logit(each) + _POOLED_WEIGHT * pooled) / (objects + _POOLED_WEIGHT)
        thresholds[name] = round(float(1 / (1 + np.exp(-logit))), 4)
    return thresholds
