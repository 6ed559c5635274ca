"""Scoring detected points against labelled points, matched one to one within a distance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Curve, Report, fit_thresholds


def matched_points(found: np.ndarray, truth: np.ndarray, distance: float) -> np.ndarray:
    """For each of ``(N, 2)`` points, given best first, the row of its label or -1.

    This is a maximum bipartite matching by augmenting paths. An earlier point moves to another
    label if that frees one, so the first K points always have as many matches as they can.
    """
    from scipy.spatial import KDTree

    matches, point_of = np.full(len(found), -1), dict[int, int]()
    if not len(found) or not len(truth):
        return matches
    near = KDTree(truth).query_ball_point(found, distance)
    for start in range(len(found)):
        came_from, pending = dict[int, tuple[int, int | None]](), [(start, None)]
        while pending and matches[start] < 0:
            point, held = pending.pop()
            for label in near[point]:
                if label in came_from:
                    continue
                came_from[label] = point, held
                if label in point_of:
                    pending.append((point_of[label], label))
                    continue
                while label is not None:
                    point, released = came_from[label]
                    point_of[label], matches[point], label = point, label, released
                break
    return matches


@dataclass(frozen=True)
class PointReport(Report):
    counts: CountReport | None = None

    @property
    def total(self) -> dict[str, float]:
        """Precision, recall and F1 of all classes together, each at its own threshold."""
        kept = [
            curve.correct[curve.scores >= self.thresholds.get(name, 0.5)]
            for name, curve in self.curves.items()
        ]
        hits, found = int(sum(each.sum() for each in kept)), sum(map(len, kept))
        objects = sum(curve.objects for curve in self.curves.values())
        return dict(
            precision=hits / max(found, 1),
            recall=hits / max(objects, 1),
            F1=2 * hits / max(found + objects, 1),
        )

    @property
    def logged(self) -> dict[str, float]:
        return self.total

    def as_dict(self, thresholds: bool = False) -> dict[str, Any]:
        counts = self.counts.as_dict() if self.counts else {}
        return self.total | counts | super().as_dict(thresholds)

    def table(self) -> list[list[str]]:
        figures = self.total | (self.counts.summary if self.counts else {})
        return [*super().table()[:-1], *([name, f"{value:.4f}"] for name, value in figures.items())]


def score_points(
    images: Sequence[tuple[Objects, Objects, float]], classes: Sequence[str]
) -> PointReport:
    """Score ``(detections, labels, greatest distance of a match in pixels)`` for each image."""
    curves = {}
    for label, name in enumerate(classes):
        scores, correct, objects = [np.empty(0)], [np.empty(0, bool)], 0
        for found, truth, distance in images:
            own, wanted = found[found.labels == label].best_first(), truth[truth.labels == label]
            scores.append(own.scores)
            correct.append(matched_points(own.centres, wanted.centres, distance) >= 0)
            objects += len(wanted)
        if objects:
            all_scores, is_correct = np.concatenate(scores), np.concatenate(correct)
            order = np.argsort(-all_scores, kind="stable")
            curves[name] = Curve(all_scores[order], is_correct[order], objects, eleven_points=False)
    chosen = fit_thresholds(curves)
    min_scores = np.array([chosen.get(name, 0.5) for name in classes])
    confident = [found[found.scores >= min_scores[found.labels]] for found, _, _ in images]
    counted = np.array([found.counts(len(classes)) for found in confident])
    labelled = np.array([truth.counts(len(classes)) for _, truth, _ in images])
    return PointReport(curves, given=chosen, counts=CountReport(list(classes), counted, labelled))
