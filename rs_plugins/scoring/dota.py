"""DOTA's Task 1 protocol, as its devkit computes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rs_plugins.errors import InputError
from rs_plugins.formats.objects import Objects
from rs_plugins.ops.matching import match
from rs_plugins.ops.measures import Geometry

# Whether difficult objects count. The devkit has no script for v2.0, which takes v1.5's rule.
COUNTS_DIFFICULT = {"dota-v1.0": False, "dota-v1.5": True, "dota-v2.0": True}

# As in the devkit, arange makes 0.3, 0.6 and 0.7 slightly too large.
_RECALL_POINTS = np.arange(0.0, 1.1, 0.1)


@dataclass(frozen=True)
class Curve:
    """One class's detections in falling order of score, less those on difficult objects."""

    scores: np.ndarray
    correct: np.ndarray
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return self.correct.cumsum() / np.arange(1, len(self.correct) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.correct.cumsum() / self.objects

    @property
    def average_precision(self) -> float:
        precision, recall = self.precision, self.recall
        return float(
            np.mean([precision[recall >= point].max(initial=0) for point in _RECALL_POINTS])
        )

    def best_threshold(self) -> float | None:
        """The score from which keeping detections gives the best F1; None if none is correct."""
        if not self.correct.any():
            return None
        f1 = 2 * self.correct.cumsum() / (np.arange(1, len(self.correct) + 1) + self.objects)
        # A threshold cannot part equal scores.
        f1[:-1][self.scores[:-1] == self.scores[1:]] = 0
        return float(self.scores[f1.argmax()])


@dataclass(frozen=True)
class Report:
    curves: dict[str, Curve]
    """For each class that has objects to find."""

    @property
    def ap(self) -> dict[str, float]:
        return {name: curve.average_precision for name, curve in self.curves.items()}

    @property
    def mean_ap(self) -> float:
        return float(np.mean(list(self.ap.values()))) if self.curves else 0.0

    def as_dict(self) -> dict[str, object]:
        return {"mAP": self.mean_ap, "AP": self.ap}


def check_protocol(protocol: str) -> None:
    if protocol not in COUNTS_DIFFICULT:
        raise InputError(f"Unknown protocol {protocol!r}. Choose from {list(COUNTS_DIFFICULT)}.")


def score(
    images: Sequence[tuple[Objects, Objects]],
    classes: Sequence[str],
    protocol: str = "dota-v1.0",
    iou_threshold: float = 0.5,
) -> Report:
    """Score ``(detections, labels)`` pairs, one for each whole image.

    Detections with equal scores keep the order in which they are given.
    """
    check_protocol(protocol)
    found, truth = (Objects.joined([pair[side] for pair in images]) for side in (0, 1))
    ignored = truth.difficult & (not COUNTS_DIFFICULT[protocol])
    matched: list[np.ndarray] = [np.empty(0, np.int64)]
    first_row = 0
    for detections, labels in images:
        rows = _matched_objects(detections, labels, iou_threshold)
        matched.append(np.where(rows < 0, -1, rows + first_row))
        first_row += len(labels)
    target = np.concatenate(matched)

    order = np.argsort(-found.scores, kind="stable")
    order = order[~np.append(ignored, False)[target[order]]]
    # Only the first detection of an object is correct; the others get no second choice.
    correct = np.zeros(len(order), bool)
    correct[np.unique(target[order], return_index=True)[1]] = True
    correct &= target[order] >= 0

    counts = np.bincount(truth.labels[~ignored], minlength=len(classes))
    scores, labels_in_order = found.scores[order], found.labels[order]
    curves = {}
    for label in np.flatnonzero(counts):
        rows = labels_in_order == label
        curves[classes[label]] = Curve(scores[rows], correct[rows], int(counts[label]))
    return Report(curves)


def _matched_objects(found: Objects, truth: Objects, iou_threshold: float) -> np.ndarray:
    """For each detection, the object of its class that it overlaps most, or -1 if not enough."""
    target = np.full(len(found), -1)
    for label in np.intersect1d(found.labels, truth.labels):
        rows, columns = np.flatnonzero(found.labels == label), np.flatnonzero(truth.labels == label)
        best = match(
            torch.from_numpy(found.quads[rows]),
            torch.from_numpy(truth.quads[columns]),
            Geometry.QUADRILATERAL,
        )
        target[rows] = np.where(
            best.prior_overlap.numpy() > iou_threshold, columns[best.prior_object.numpy()], -1
        )
    return target
