"""Precision-recall curves, average precision (AP), and the choice of score thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# As in DOTA's devkit, arange makes 0.3, 0.6 and 0.7 slightly too large.
_RECALL_POINTS = np.arange(0.0, 1.1, 0.1)
# For a class that validation gave no threshold.
DEFAULT_THRESHOLD = 0.5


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
    images: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The index of each detection's image."""
    objects_by_image: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def resampled(self, repeats: np.ndarray) -> "Curve":
        """The curve of a set in which each image occurs so many times."""
        rows = np.repeat(np.arange(len(self.scores)), repeats[self.images])
        objects = int(self.objects_by_image @ repeats)
        return Curve(self.scores[rows], self.correct[rows], objects, self.eleven_points)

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


class Tally(NamedTuple):
    """``(images, classes)`` counts, of the detections that pass their thresholds and of labels."""

    hits: np.ndarray
    found: np.ndarray
    objects: np.ndarray

    def figures(self, label: int | slice = slice(None)) -> dict[str, float]:
        """Of one class, or of all together."""
        hits, found, objects = (int(each[:, label].sum()) for each in self)
        return dict(
            precision=hits / max(found, 1),
            recall=hits / max(objects, 1),
            F1=2 * hits / max(found + objects, 1),
        )


@dataclass(frozen=True)
class Report:
    classes: Sequence[str]
    curves: dict[str, Curve]
    """One for each class that has labelled objects."""
    unlabelled: dict[str, int] = field(default_factory=dict)
    """The number of detections of each class that has no labels. They do not change the mAP."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    """Named sets of classes whose mAP is also reported, such as xView's ``small``."""
    extras: dict[str, float] = field(default_factory=dict)
    """Further figures from validation, such as ``rpn_recall``."""
    given: Mapping[str, float] | None = None
    """A model's own thresholds, in place of those that these curves suggest."""
    tally: Tally | None = None
    """At the given thresholds, or else at ones that were fitted to other images than each."""
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The 95% interval of each main figure."""
    remarks: Sequence[str] = ()
    """Sentences on what the score is worth."""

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
    def total(self) -> dict[str, float]:
        """The precision, recall and F1 of all classes together."""
        return self.tally.figures() if self.tally else {}

    @property
    def operating_points(self) -> dict[str, OperatingPoint]:
        points = {}
        for label, name in enumerate(self.classes):
            if self.tally and name in self.curves and name in self.thresholds:
                precision, recall, _ = self.tally.figures(label).values()
                points[name] = OperatingPoint(self.thresholds[name], precision, recall)
        return points

    @property
    def logged(self) -> dict[str, float]:
        """The figures for MMEngine's log, the main one first."""
        by_class = {f"AP/{name}": ap for name, ap in self.ap.items()}
        groups = {f"mAP/{group}": ap for group, ap in self.group_ap.items()}
        return {"mAP": self.mean_ap, **self.extras, **by_class, **groups}

    def as_dict(self) -> dict[str, Any]:
        optional = dict(
            groups=self.group_ap,
            unlabelled=self.unlabelled,
            objects=self.tally and int(self.tally.objects.sum()),
            best_f1={name: point._asdict() for name, point in self.operating_points.items()},
            interval=self.intervals,
            remarks=self.remarks,
        )
        figures = dict(mAP=self.mean_ap, AP=self.ap, **self.extras, **self.total)
        return figures | {key: value for key, value in optional.items() if value}

    @property
    def notes(self) -> list[str]:
        """The lines that follow the table."""
        counts = self.unlabelled
        if self.tally:
            counts = {it: int(self.tally.found[:, self.classes.index(it)].sum()) for it in counts}
        listed = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
        note = f"Detections of classes with no labels to find, which are not in the mean: {listed}."
        return [*self.remarks, *[note] * bool(listed)]

    def table(self) -> list[list[str]]:
        points = self.operating_points
        rows = [["class", "AP", "objects", "threshold", "precision", "recall"]]
        for name, curve in self.curves.items():
            point = [f"{value:.3f}" for value in points.get(name, ())]
            rows.append([name, f"{curve.average_precision:.4f}", str(curve.objects), *point])
        means = {f"mAP {group}": value for group, value in self.group_ap.items()}
        totals = {**self.extras, **self.total, **means, "mAP": self.mean_ap}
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
    f1 = counts[0] / counts[1].clip(min=1)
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
