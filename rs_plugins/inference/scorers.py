"""The rules by which results are compared with labels. Every score and review uses one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.formats.results.detections import Detections
from rs_plugins.geometry.objects import PROPOSAL, Objects
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.error_kinds import Matching
from rs_plugins.scoring.points import matched_points, score_points
from rs_plugins.scoring.protocols import Protocol, proposal_outcomes, proposal_recall, score
from rs_plugins.scoring.report import Report
from rs_plugins.tiling.merging import merge


class ScoredImage(NamedTuple):
    name: str
    found: Any
    """Its detections, or a density's count of each class."""
    truth: Objects
    resolution: float | None = None


ScoredImages = Sequence[ScoredImage]
WholeScenes = Mapping[str, LabelledImage]
"""The labels of the scenes that a splitter cut the images from, by name."""


@dataclass(frozen=True)
class BoxScorer(Protocol):
    """An official protocol. With ``rpn_recall``, it also reports the recall of the proposals."""

    rpn_recall: bool = False

    def whole_images(
        self, images: ScoredImages, classes: Sequence[str], whole_scenes: WholeScenes
    ) -> ScoredImages:
        """What is scored: tiles are merged into their scene, where its labels are known."""
        whole, tiles = {}, {}
        for image in images:
            found = image.found[image.found.labels != PROPOSAL]
            if image.name != tile_of(image.name).scene in whole_scenes:
                tiles[image.name] = found
            else:
                whole[image.name] = image._replace(found=found)
        for name, found in merge([Detections.of(tiles, classes)]).by_image().items():
            whole[name] = ScoredImage(name, found, whole_scenes[name].objects(classes))
        return [whole[name] for name in sorted(whole)]

    def score(self, images: ScoredImages, classes: Sequence[str]) -> Report:
        return score([(each.found, each.truth) for each in images], classes, self)

    def extras(self, images: ScoredImages) -> dict[str, float]:
        """The recall of the proposals, if it is wanted."""
        if not self.rpn_recall:
            return {}
        proposals = ((it.found[it.found.labels == PROPOSAL], it.truth) for it in images)
        return proposal_recall([proposal_outcomes(*each, self) for each in proposals])

    def matching(self, image: ScoredImage) -> Matching:
        return self.match(image.found, image.truth)


@dataclass(frozen=True)
class PointScorer:
    """Centres are matched one to one. ``PointMetric`` documents the settings."""

    distance: float = 6.0
    pixels: float = 10.0

    def __post_init__(self) -> None:
        if not (self.distance > 0 and self.pixels > 0):
            raise InputError("PointMetric needs a positive distance.")

    def _reach(self, image: ScoredImage) -> float:
        return self.distance / image.resolution if image.resolution else self.pixels

    def score(self, images: ScoredImages, classes: Sequence[str]) -> Report:
        return score_points([(it.found, it.truth, self._reach(it)) for it in images], classes)

    def matching(self, image: ScoredImage) -> Matching:
        found, truth, reach = image.found, image.truth, self._reach(image)
        partners, order = np.full(len(found), -1), found.ranking
        for label in np.unique(truth.labels):
            rows, among = order[found.labels[order] == label], np.flatnonzero(truth.labels == label)
            matched = matched_points(found[rows].centres, truth[among].centres, reach)
            partners[rows] = np.append(among, -1)[matched]
        truth = Objects.of(truth.as_squares(2 * reach).quads, truth.labels)
        # Two such squares have an IoU of about a third when their centres are `reach` apart.
        return Matching(found.as_squares(2 * reach), truth, partners, 0.3)


@dataclass(frozen=True)
class CountScorer:
    """The error of each image's count."""

    def score(self, images: ScoredImages, classes: Sequence[str]) -> CountReport:
        # Classes that the model lacks come last, and count as none.
        counted = [np.pad(each.found, (0, len(classes) - len(each.found))) for each in images]
        labelled = [each.truth.counts(len(classes)) for each in images]
        return CountReport(list(classes), np.array(counted), np.array(labelled))


Scorer = BoxScorer | PointScorer | CountScorer
_BY_NAME: dict[str, type[Scorer]] = dict(boxes=BoxScorer, points=PointScorer, counts=CountScorer)


def scorer_as_data(scorer: Scorer) -> dict[str, Any]:
    """For a model's card. A stored model reports no proposals, so ``rpn_recall`` is left out."""
    name = next(name for name, kind in _BY_NAME.items() if isinstance(scorer, kind))
    return dict(type=name, **{k: v for k, v in asdict(scorer).items() if k != "rpn_recall"})


def scorer_from(data: Mapping[str, Any]) -> Scorer:
    return _BY_NAME[data["type"]](**{key: data[key] for key in data if key != "type"})
