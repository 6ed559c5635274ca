"""Moving each box that NMS kept to the mean of those that agree with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_matches, nms
from rs_plugins.geometry.shapes import clockwise_corners, signed_areas


def box_voting(
    quads: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, least_iou: float
) -> np.ndarray:
    """The ``kept`` rows of ``quads``, with the votes of all that overlap them by so much."""
    cluster, iou = nms_clusters(quads, labels, kept)
    voters = iou >= least_iou
    return weighted_mean_boxes(quads[voters], scores[voters] ** 2, cluster[voters], quads[kept])


def nms_clusters(
    quads: np.ndarray, labels: np.ndarray, leaders: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, which of the ``leaders`` of its class it overlaps most, and their IoU."""
    cluster, iou = best_matches(quads, labels, quads[leaders], labels[leaders])
    # A box with no area overlaps nothing, not even itself.
    cluster[leaders], iou[leaders] = np.arange(len(leaders)), 1
    return cluster, iou


def weighted_mean_boxes(
    quads: np.ndarray, weights: np.ndarray, cluster: np.ndarray, leaders: np.ndarray
) -> np.ndarray:
    """Each party's mean quadrilateral. ``leaders`` holds one of each party's."""
    points, targets = (
        clockwise_corners(each.reshape(-1, 4, 2).astype(float)) for each in (quads, leaders)
    )
    # Corners are averaged, each with the leader's nearest: unlike angles, they do not wrap round.
    misfit = [
        np.square(np.roll(points, -turn, axis=1) - targets[cluster]).sum(axis=(1, 2))
        for turn in range(4)
    ]
    corners = (np.argmin(misfit, axis=0)[:, None] + np.arange(4)) % 4
    points = np.take_along_axis(points, corners[..., None], axis=1)
    weights = weights.astype(float).clip(min=1e-12)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(cluster, weights * values) / np.bincount(cluster, weights)

    fused = np.stack([mean(column) for column in points.reshape(-1, 8).T], axis=1).reshape(-1, 4, 2)
    # The mean of squares at different angles is smaller than any of them.
    area, wanted = signed_areas(fused), mean(signed_areas(points))
    growth = np.sqrt(np.divide(wanted, area, out=np.ones_like(area), where=area > 1e-9))
    centres = fused.mean(axis=1, keepdims=True)
    return (centres + (fused - centres) * growth[:, None, None]).reshape(-1, 8)


VOTE_IOU = 0.5


def weighted_box_fusion(voters: Sequence[Objects]) -> Objects:
    """Boxes of a class that overlap by over a half become their mean, weighted by score.

    The score is the mean over all voters, so what few of them found sinks.
    """
    if len(voters) == 1:
        return voters[0]
    fused, support = _fused(voters)
    return replace(fused, scores=support.mean(axis=1)).best_first()


def fuse_views(by_scale: Sequence[Sequence[Objects]]) -> Objects:
    """One model's views of a scene, the plainest first. Scores keep the scale of one view's.

    An object is too large or too small for some views, so the surer half of them give its score.
    They cannot lower what the plainest view says, since the thresholds were fitted to that.
    """
    voters = [view for views in by_scale for view in views]
    if len(voters) == 1:
        return voters[0]
    fused, support = _fused(voters)
    surer = np.sort(support, axis=1)[:, (len(voters) - 1) // 2 :].mean(axis=1)
    return replace(fused, scores=np.maximum(support[:, 0], surer))


def _fused(voters: Sequence[Objects]) -> tuple[Objects, np.ndarray]:
    """The mean boxes, and ``(boxes, voters)``: the score that each voter gave each."""
    ballots = Objects.joined(voters)
    voter_of = np.repeat(np.arange(len(voters)), [len(each) for each in voters])
    leaders = nms(ballots.quads, ballots.scores, VOTE_IOU, ballots.labels)
    cluster, _ = nms_clusters(ballots.quads, ballots.labels, leaders)
    fused = weighted_mean_boxes(ballots.quads, ballots.scores, cluster, ballots.quads[leaders])
    support = np.zeros((len(leaders), len(voters)))
    np.maximum.at(support, (cluster, voter_of), ballots.scores)
    return Objects.of(fused, ballots.labels[leaders]), support


class Postprocessing(NamedTuple):
    """How a network's candidate boxes become detections, under torch and ONNX alike."""

    min_score: float = 0.05
    nms_iou: float = 0.1
    vote_iou: float | None = None
    """If given, each box that NMS keeps is refined by box voting at this IoU."""

    @classmethod
    def of(cls, test_cfg: Mapping[str, Any] | None, *defaults: float) -> "Postprocessing":
        """From a head's ``test_cfg``. ``defaults`` replace the score and the IoU that it omits."""
        settings, usual = test_cfg or {}, cls(*defaults)
        iou = settings.get("nms", {}).get("iou_threshold", usual.nms_iou)
        return cls(settings.get("score_thr", usual.min_score), iou, settings.get("vote_iou"))

    def apply(self, quads: np.ndarray, scores: np.ndarray) -> Objects:
        """Threshold the ``(N, classes)`` scores, and run NMS within each class. Best first."""
        rows, labels = np.nonzero(scores > self.min_score)
        found = Objects.of(quads[rows], labels, scores[rows, labels])
        kept = nms(found.quads, found.scores, self.nms_iou, labels)
        if not self.vote_iou:
            return found[kept]
        return found[kept].at(box_voting(found.quads, found.scores, labels, kept, self.vote_iou))
