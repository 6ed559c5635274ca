"""The tasks whose results are separate objects: boxes and points."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import ClassVar, TypeVar

import numpy as np
import shapely

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelKind, class_key
from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_matches, nms
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.inference.batches import Job, Tile
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.journal import Arrays
from rs_plugins.inference.scorers import BoxScorer, PointScorer, Scorer
from rs_plugins.inference.tasks.base import ReadEntry, Task, rounded_zoom
from rs_plugins.scoring.report import Report
from rs_plugins.tiling import seams
from rs_plugins.tiling.density import DensityMap, density_of
from rs_plugins.tiling.plan import TilePlan
from rs_plugins.tiling.preprocessing import Tiling
from rs_plugins.tiling.regions import Region

# Boxes of two classes with a higher IoU than this show the same object.
SAME_OBJECT = 0.5
Found = TypeVar("Found", bound=Objects)


class DetectionTask(Task):
    def _with_length(self, length: float) -> ModelCard:
        longest = max(round(length, 1), self.card.object_length or 0)
        return replace(self.card, object_length=longest)

    def overlap_for(self, tiling: Tiling) -> int:
        return min(tiling.overlap, tiling.size // 4)

    def with_thresholds(self, report: Report) -> ModelCard:
        thresholds = {**self.card.score_thresholds, **report.thresholds}
        return replace(self.card, score_thresholds=thresholds)

    def from_graph(self, outputs: Sequence[np.ndarray], postprocessing: Postprocessing) -> Objects:
        return postprocessing.apply(*outputs)

    def journal_entry(self, tile: Tile, result: Objects | None) -> Arrays:
        found = Objects.of() if result is None else result
        found = tile.job.plan.in_scene(found, tile.step, tile.shape, tile.valid)
        return (found.axis_aligned() if self.card.upright else found).columns

    def _placed(self, objects: Objects, size: Sequence[int]) -> Objects:
        return objects

    def join(self, job: Job, read_entry: ReadEntry) -> Objects | TilePlan:
        objects = seams.join_plan(job.plan, lambda it: Objects(**read_entry(it)), self.card.nms_iou)
        objects, area = self._placed(objects, job.source.size), job.source.area
        # Rounded as in the output files, so that scoring those gives exactly validation's score.
        objects = objects.at(objects.quads.round(2))
        if area is None:
            return objects
        # An object that reaches out of the area may need windows that lie outside it.
        bounds = objects.bounds
        wider = job.plan.reaching(Region(shapely.box(*bounds[area.touches(bounds)].T)))
        return wider or objects[area.holds(objects.centres_within(job.source.size))]

    def density(self, result: Objects, size: Sequence[int]) -> DensityMap:
        return density_of(self.counted(result), len(self.card.classes), size)

    def for_scoring(self, result: Objects) -> Objects:
        return result

    @property
    def thresholds(self) -> dict[str, float]:
        own = self.card.thresholds
        return own if self.min_score is None else dict.fromkeys(own, self.min_score)

    def counted(self, result: Found) -> Found:
        """Those that pass their class's threshold, with one class for each object."""
        objects = result[result.scores >= np.array(list(self.thresholds.values()))[result.labels]]
        return objects[~self._suppressed_by_other_class(objects)]

    def _suppressed_by_other_class(self, objects: Objects) -> np.ndarray:
        """Class-agnostic NMS, which spares the classes that may lie on one another."""
        beaten = np.ones(len(objects), bool)
        beaten[kept := nms(objects.quads, objects.scores, SAME_OBJECT)] = False
        if beaten.any():
            keys = [class_key(name) for name in self.card.classes]
            allowed = np.eye(len(keys), dtype=bool)
            for pair in self.card.nested_classes:
                members = np.isin(keys, list(map(class_key, pair)))
                allowed |= np.outer(members, members)
            losers, winners = objects[beaten], objects[kept]
            rivals, _ = best_matches(
                losers.quads, np.zeros(len(losers)), winners.quads, np.zeros(len(winners))
            )
            beaten[beaten] = ~allowed[losers.labels, winners.labels[rivals]]
        return beaten

    def shown(self, result: Objects) -> Objects:
        """The counted objects, with the shapes that a map layer or a picture gives them."""
        return self.counted(result)

    def measured_at(self, resolution: float | None) -> float | None:
        """The scene's resolution, if the model's shapes show their objects' lengths and widths."""
        return None

    def as_detector(self) -> "DetectionTask":
        return self


class BoxTask(DetectionTask):
    scorers, command = (BoxScorer, PointScorer), "predict"

    def fitted_to(self, images: Sequence[Objects], kind: LabelKind) -> ModelCard:
        if kind is LabelKind.POINTS:
            raise InputError(
                "These labels are points, which teach no boxes. Use points_quick.py, or a config "
                "that counts."
            )
        lengths = lengths_and_widths(Objects.joined(images).points)[0]
        return replace(
            self._with_length(float(np.percentile(lengths, 99)) * self.card.preprocessing.zoom),
            upright=kind is LabelKind.HORIZONTAL,
            nested_classes=nested_classes(images, self.card.classes),
        )

    def measured_at(self, resolution: float | None) -> float | None:
        # A horizontal box round a turned bus is as wide as three buses.
        return None if self.card.upright else resolution

    @property
    def favourite_zoom(self) -> float | None:
        # Boxes have a size, so a model of an earlier release is taken to like its own scale best.
        # A stock model has no thresholds, and must run as its config says.
        return super().favourite_zoom or (1 if self.card.score_thresholds else None)

    def comparable(self, truth: Objects) -> Objects:
        return truth.upright() if self.card.upright else truth

    def scorer(self, kind: LabelKind, given: Scorer | None = None) -> Scorer:
        own = super().scorer(kind, given)
        return PointScorer() if kind is LabelKind.POINTS and isinstance(own, BoxScorer) else own


class PointTask(DetectionTask):
    """A detector that learns a square round each point, and reports the squares' centres."""

    scorers = (PointScorer,)
    point_side: ClassVar[int] = 20

    def choose_scale(
        self, images: Sequence[Objects], view: int, zoom: float | None
    ) -> tuple[float, int]:
        """Points have no size, so the zoom puts close neighbours about one square apart."""
        from scipy.spatial import KDTree  # Slow to import, and prediction does not need it.

        centres = [each.centres for each in images if len(each) > 1]
        gaps = [KDTree(each).query(each, [2])[0][:, 0] for each in centres]
        spacing = np.percentile(np.concatenate(gaps), 25) if gaps else self.point_side
        return zoom or rounded_zoom(np.clip(self.point_side / max(spacing, 1), 0.5, 2)), view

    def fitted_to(self, images: Sequence[Objects], kind: LabelKind) -> ModelCard:
        return replace(self._with_length(self.point_side), nested_classes=())

    def _placed(self, objects: Objects, size: Sequence[int]) -> Objects:
        """A point just off the image is moved onto it, where a label would be."""
        return objects.at(
            objects.points + (objects.centres_within(size) - objects.centres)[:, None]
        )

    def shown(self, result: Objects) -> Objects:
        return self.counted(result).as_points()


_LEAST_NESTED = 3


def nested_classes(images: Sequence[Objects], classes: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs whose labels lie on one another too often for that to be a slip."""
    objects = Objects.joined(images)
    owners = np.repeat(np.arange(len(images)), [len(each) for each in images])
    counts = np.zeros((len(classes),) * 2, int)
    # Two different labels differ in some bit.
    for bit in range(max(1, len(classes) - 1).bit_length()):
        own = (objects.labels >> bit) % 2 == 1
        first, second = objects[own], objects[~own]
        partners, iou = best_matches(first.quads, owners[own], second.quads, owners[~own])
        found = np.zeros_like(counts)
        same = iou > SAME_OBJECT
        np.add.at(found, (first.labels[same], second.labels[partners[same]]), 1)
        counts = np.maximum(counts, found + found.T)
    totals = np.bincount(objects.labels, minlength=len(classes))
    return [
        (classes[a], classes[b])
        for a, b in combinations(range(len(classes)), 2)
        if counts[a, b] >= max(_LEAST_NESTED, 0.05 * min(totals[a], totals[b]))
    ]
