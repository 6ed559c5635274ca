"""Points against labelled points, matched one to one within a distance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Curve, Report


def matched_points(found: np.ndarray, truth: np.ndarray, distance: float) -> np.ndarray:
    """For each of ``(N, 2)`` points, given best first, the row of its label or -1.

    This is a maximum bipartite matching by augmenting paths. An earlier point moves to another
    label if that frees one, so the first K points always have as many matches as they can.
    """
    from scipy.spatial import KDTree

    partners, holder = np.full(len(found), -1), dict[int, int]()
    if not len(found) or not len(truth):
        return partners
    near = KDTree(truth).query_ball_point(found, distance)
    for start in range(len(found)):
        came_from, pending = dict[int, tuple[int, int | None]](), [(start, None)]
        while pending and partners[start] < 0:
            point, held = pending.pop()
            for partner in near[point]:
                if partner in came_from:
                    continue
                came_from[partner] = point, held
                if partner in holder:
                    pending.append((holder[partner], partner))
                    continue
                while partner is not None:
                    point, released = came_from[partner]
                    holder[partner], partners[point], partner = point, partner, released
                break
    return partners


@dataclass(frozen=True)
class PointReport(Report):
    counts: CountReport | None = None

    @property
    def total(self) -> dict[str, float]:
        """Of all classes together, each at its threshold."""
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
    images: Sequence[tuple[Objects, Objects, float]],
    classes: Sequence[str],
    thresholds: Mapping[str, float] | None = None,
) -> PointReport:
    """Each image has its detections, its labels, and the distance of a match in its pixels."""
    curves = {}
    for label, name in enumerate(classes):
        scores, correct, objects = [np.empty(0)], [np.empty(0, bool)], 0
        for found, truth, distance in images:
            own, wanted = found[found.labels == label].best_first(), truth[truth.labels == label]
            scores.append(own.scores)
            correct.append(matched_points(own.centres, wanted.centres, distance) >= 0)
            objects += len(wanted)
        order = np.argsort(-np.concatenate(scores), kind="stable")
        if objects:
            curves[name] = Curve(
                np.concatenate(scores)[order], np.concatenate(correct)[order], objects, False
            )
    chosen = dict(thresholds or Report(curves).thresholds)
    least = np.array([chosen.get(name, 0.5) for name in classes])

    counted = np.array(
        [found[found.scores >= least[found.labels]].counts(len(classes)) for found, _, _ in images]
    )
    labelled = np.array([truth.counts(len(classes)) for _, truth, _ in images])
    return PointReport(curves, given=chosen, counts=CountReport(list(classes), counted, labelled))
