"""Scoring detected points against labelled points, matched one to one within a distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rs_plugins.geometry.objects import Objects, part_indices
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Curve, Report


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


class PointReport(Report):
    @property
    def counts(self) -> CountReport | None:
        return self.tally and CountReport(list(self.classes), self.tally.found, self.tally.objects)

    @property
    def logged(self) -> dict[str, float]:
        return self.total

    def as_dict(self) -> dict[str, Any]:
        return (self.counts.as_dict() if self.counts else {}) | super().as_dict()

    def table(self) -> list[list[str]]:
        """The error of the counts takes the place of the mAP."""
        figures = self.counts.summary if self.counts else {}
        return [*super().table()[:-1], *([name, f"{value:.4f}"] for name, value in figures.items())]


def score_points(
    images: Sequence[tuple[Objects, Objects, float]], classes: Sequence[str]
) -> PointReport:
    """Score ``(detections, labels, greatest distance of a match in pixels)`` for each image."""
    curves = {}
    objects = np.array([truth.counts(len(classes)) for _, truth, _ in images])
    for label in np.flatnonzero(objects.sum(axis=0)).tolist():
        parts, correct = [], []
        for found, truth, distance in images:
            parts.append(own := found[found.labels == label].best_first())
            wanted = truth[truth.labels == label]
            correct.append(matched_points(own.centres, wanted.centres, distance) >= 0)
        order, by_image = (joined := Objects.joined(parts)).ranking, objects[:, label]
        ranked = joined.scores[order], np.concatenate(correct)[order], int(by_image.sum())
        curves[classes[label]] = Curve(*ranked, False, part_indices(parts)[order], by_image)
    return PointReport(classes, curves)
