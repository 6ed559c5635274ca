"""The interface of a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelKind
from rs_plugins.geometry.fusion import Postprocessing
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import lengths_and_widths
from rs_plugins.inference.batches import Job, Tile
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.journal import Arrays
from rs_plugins.inference.scorers import Scorer, scorer_from
from rs_plugins.tiling.density import DensityMap
from rs_plugins.tiling.plan import Step
from rs_plugins.tiling.preprocessing import Tiling

if TYPE_CHECKING:
    from rs_plugins.inference.tasks.detection import DetectionTask

ReadEntry = Callable[[Step], Arrays]
"""Gives what the journal holds for one step."""
RunOnTraining = Callable[[Callable[[Any], Any]], tuple[list[Any], list[Objects]]]
"""Runs a model on training images. It gives a function's value for each result, and the labels."""


@dataclass(frozen=True)
class Task(ABC):
    """How one kind of output is learnt, joined across tiles, counted and scored."""

    card: ModelCard
    min_score: float | None = None
    """Takes the place of the card's thresholds."""

    scorers: ClassVar[tuple[type[Scorer], ...]]
    """The rules that can score it. The first is the default."""
    command: ClassVar[str] = "count"
    """The command to suggest once it is trained."""
    aligned_tiles: ClassVar[bool] = False
    """Whether its tiles must start on multiples of the network's strides."""
    point_side: ClassVar[int | None] = None
    """If set, training turns every label into a square of this side, in the network's pixels."""

    def choose_scale(
        self, images: Sequence[Objects], view: int, zoom: float | None
    ) -> tuple[float, int]:
        """The zoom and the side of the training views that suit these labels."""
        return choose_scale(Objects.joined(images), view, zoom)

    def fitted_to(self, images: Sequence[Objects], kind: LabelKind) -> ModelCard:
        """The card, with what the training labels say about the objects."""
        return self.card

    def overlap_for(self, tiling: Tiling) -> int:
        """The overlap that tiles of that size need, at most that of ``tiling``."""
        return tiling.overlap

    def calibrated(self, run: RunOnTraining) -> ModelCard:
        """The card, with whatever is fitted to the trained model's results on training images."""
        return self.card

    def with_thresholds(self, report: Any) -> ModelCard:
        """The card, with whatever is taken from the report of the last validation."""
        return self.card

    @abstractmethod
    def from_graph(self, outputs: Sequence[np.ndarray], postprocessing: Postprocessing) -> Any:
        """A runner's result for one tile, from the outputs of an ONNX graph."""

    @abstractmethod
    def journal_entry(self, tile: Tile, result: Any) -> Arrays:
        """What to keep of a runner's result, which is None for a tile that is all no-data."""

    @abstractmethod
    def join(self, job: Job, read_entry: ReadEntry) -> Any:
        """The scene's result. It is a wider ``TilePlan`` instead if more windows must be run."""

    @abstractmethod
    def density(self, result: Any, size: Sequence[int]) -> DensityMap:
        """Where a scene's counted objects are."""

    @abstractmethod
    def for_scoring(self, result: Any) -> Any:
        """A scene's result, as its scorer takes it."""

    def comparable(self, truth: Objects) -> Objects:
        """Labels, in the form in which the model could give them."""
        return truth

    def counted(self, result: Any) -> Objects | None:
        """The objects that count, if the model gives separate objects."""
        return None

    @property
    def favourite_zoom(self) -> float | None:
        """Where its confidence peaks on familiar scenes. Without it, no scale can be found."""
        return (self.card.profile or {}).get("favourite_zoom")

    def as_detector(self) -> "DetectionTask":
        raise InputError(
            "This model gives a density, and no boxes or points. Use `rs-plugins count`, or train "
            "points_quick.py."
        )

    def scorer(self, kind: LabelKind, given: Scorer | None = None) -> Scorer:
        """The given rule, or else validation's, unless labels of this kind need another."""
        return given or (scorer_from(self.card.scorer) if self.card.scorer else self.scorers[0]())

    def check_scorer(self, scorer: Scorer) -> None:
        if not isinstance(scorer, self.scorers):
            raise InputError(
                f"The config's evaluator cannot score the task {self.card.kind!r}. Use SceneMetric "
                "or PointMetric for boxes, PointMetric for points, and CountMetric for a density."
            )


# Widths in pixels. Objects are never shrunk below the first, and are enlarged if under the second.
SAFE_WIDTH, LEAST_WIDTH = 6, 5


MAX_VIEW = 384


def choose_scale(objects: Objects, view: int, zoom: float | None = None) -> tuple[float, int]:
    """A zoom and a view size at which each class's large objects fit and its small ones survive."""
    objects = objects[objects.areas > 0]
    lengths, widths = lengths_and_widths(objects.points)
    classes = [objects.labels == label for label in np.unique(objects.labels)]
    if not classes:
        return zoom or 1.0, view
    longest = max(np.percentile(lengths[rows], 90) for rows in classes)
    thinnest = min(np.percentile(widths[rows], 10) for rows in classes)
    if zoom is None:
        least = min(2, max(LEAST_WIDTH / thinnest, min(1, SAFE_WIDTH / thinnest)))
        zoom = rounded_zoom(max(least, min(1, view / longest), 1 / 16))
    return zoom, max(view, min(MAX_VIEW, 32 * math.ceil(0.9 * longest * zoom / 32)))


def rounded_zoom(zoom: float) -> float:
    # Resampling by a little blurs for no gain.
    return 1.0 if 0.85 < zoom < 1.25 else round(float(zoom), 2)
