"""Precision, recall and F1 of points, as an MMEngine metric."""

from typing import Any

from rs_plugins.engine.metric import WholeImageMetric
from rs_plugins.errors import InputError
from rs_plugins.geometry.objects import Objects
from rs_plugins.inference.card import BOXES, POINTS
from rs_plugins.scoring.points import score_points


class PointMetric(WholeImageMetric):
    """Matches centres one to one, and gives ``points/precision``, ``recall`` and ``F1``.

    Args:
        distance: The furthest that a match may be, in metres.
        pixels: The same for an image whose ground resolution is unknown.
    """

    default_prefix, kinds = "points", (POINTS, BOXES)

    def __init__(self, distance: float = 6.0, pixels: float = 10.0, **kwargs: Any) -> None:
        if not (distance > 0 and pixels > 0):
            raise InputError("PointMetric needs a positive distance.")
        super().__init__(**kwargs)
        self.distance, self.pixels = distance, pixels

    def add(
        self, name: str, found: Objects, truth: Objects, resolution: float | None = None
    ) -> None:
        self.results.append(
            (found, truth, self.distance / resolution if resolution else self.pixels)
        )

    def compute_metrics(self, results: list[tuple[Objects, Objects, float]]) -> dict[str, float]:
        self.report = score_points(results, self.dataset_meta["classes"])
        return self.report.total
