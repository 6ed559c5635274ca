"""Box voting, weighted box fusion, and the postprocessing of a detector's candidate boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects, part_indices
from rs_plugins.geometry.overlap import best_matches, nms
from rs_plugins.geometry.shapes import clockwise_corners, signed_areas

FUSION_IOU = 0.5
# Scales from 0.76 to 1.32 count as the same zoom.
_OCTAVES_PER_ZOOM_GROUP = 0.8
# With this many detections of a class, histogram matching moves their scores half way.
_FEW = 25


def box_voting(
    quads: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, min_iou: float
) -> np.ndarray:
    """Refine the rows that NMS ``kept`` by box voting (Gidaris and Komodakis 2015).

    Each becomes the mean of the boxes of its class that overlap it by ``min_iou`` or more. Unlike
    in the paper, a box votes only for the kept box that it overlaps most, with its squared score.
    """
    cluster, iou = _clusters(quads, labels, kept)
    near = iou >= min_iou
    return _weighted_means(quads[near], scores[near] ** 2, cluster[near], quads[kept])


def weighted_box_fusion(by_model: Sequence[Objects]) -> Objects:
    """Combine several models' detections by weighted box fusion (Solovyev et al. 2021).

    Overlapping boxes of a class become their mean, weighted by score. Unlike in the paper, they
    are quadrilaterals, and are clustered round the boxes that NMS keeps, not round a running mean.
    The fused score is the mean of each model's best score in the cluster, or 0 if it has none.
    """
    if len(by_model) == 1:
        return by_model[0]
    fused, scores = _fuse(by_model)
    return replace(fused, scores=scores.mean(axis=1)).best_first()


def fuse_views(views: Sequence[Objects], scales: Sequence[float], nms_iou: float | None) -> Objects:
    """Weighted box fusion for test-time augmentation. The first view is the unaugmented one.

    The model's thresholds were fitted to unaugmented views, so the scores must keep that scale.
    Views at about the same zoom rank the objects together, and their scores are then matched to
    those of the first of them. An object may be too large or too small to see at another zoom, so
    across zooms, only the higher half of the scores counts.
    """
    fused, scores = _fuse(views, min(nms_iou or FUSION_IOU, FUSION_IOU))
    groups, by_zoom = np.rint(np.log2(scales) / _OCTAVES_PER_ZOOM_GROUP), []
    for group in dict.fromkeys(groups):
        own = scores[:, groups == group]
        by_zoom.append(_match_histograms(own.mean(axis=1), own[:, 0], fused.labels))
    higher_half = np.sort(by_zoom, axis=0)[(len(by_zoom) - 1) // 2 :].mean(axis=0)
    return replace(fused, scores=np.maximum(by_zoom[0], higher_half))


def _match_histograms(scores: np.ndarray, reference: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Histogram matching within each class. With few objects, it goes only part of the way."""
    matched = scores.copy()
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows, count = rows[np.argsort(scores[rows])], np.count_nonzero(reference[rows])
        matched[rows] += (np.sort(reference[rows]) - scores[rows]) * count / (count + _FEW)
    return matched


def _fuse(parts: Sequence[Objects], iou: float = FUSION_IOU) -> tuple[Objects, np.ndarray]:
    """The fused boxes, and a ``(boxes, parts)`` array of each part's best score for each."""
    boxes = Objects.joined(parts)
    kept = nms(boxes.quads, boxes.scores, iou, boxes.labels)
    cluster, _ = _clusters(boxes.quads, boxes.labels, kept)
    fused = _weighted_means(boxes.quads, boxes.scores, cluster, boxes.quads[kept])
    scores = np.zeros((len(kept), len(parts)))
    np.maximum.at(scores, (cluster, part_indices(parts)), boxes.scores)
    return Objects.of(fused, boxes.labels[kept]), scores


def _clusters(
    quads: np.ndarray, labels: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the index into ``kept`` of its best match in its class, and their IoU."""
    cluster, iou = best_matches(quads, labels, quads[kept], labels[kept])
    # A box with no area overlaps nothing, not even itself.
    cluster[kept], iou[kept] = np.arange(len(kept)), 1
    return cluster, iou


def _weighted_means(
    quads: np.ndarray, weights: np.ndarray, cluster: np.ndarray, kept_quads: np.ndarray
) -> np.ndarray:
    """The weighted mean quadrilateral of each cluster. ``kept_quads`` has one member of each."""
    points = clockwise_corners(quads.reshape(-1, 4, 2).astype(float))
    reference = clockwise_corners(kept_quads.reshape(-1, 4, 2).astype(float))[cluster]
    # Angles wrap round, so corners are averaged instead, in the order that best fits the kept box.
    misfit = [
        np.square(np.roll(points, -turn, axis=1) - reference).sum(axis=(1, 2)) for turn in range(4)
    ]
    corners = (np.argmin(misfit, axis=0)[:, None] + np.arange(4)) % 4
    points = np.take_along_axis(points, corners[..., None], axis=1)
    weights = weights.astype(float).clip(min=1e-12)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(cluster, weights * values) / np.bincount(cluster, weights)

    fused = np.stack([mean(column) for column in points.reshape(-1, 8).T], axis=1).reshape(-1, 4, 2)
    # The mean of squares at different angles is smaller than any of them, so restore the mean area.
    area, wanted = signed_areas(fused), mean(signed_areas(points))
    growth = np.sqrt(np.divide(wanted, area, out=np.ones_like(area), where=area > 1e-9))
    centres = fused.mean(axis=1, keepdims=True)
    return (centres + (fused - centres) * growth[:, None, None]).reshape(-1, 8)


class Postprocessing(NamedTuple):
    """How a network's candidate boxes become detections, under torch and ONNX alike."""

    min_score: float = 0.05
    nms_iou: float = 0.1
    vote_iou: float | None = None
    """If given, each box that NMS keeps is refined by box voting at this IoU."""

    @classmethod
    def of(cls, test_cfg: Mapping[str, Any] | None, *defaults: float) -> "Postprocessing":
        """Read a head's ``test_cfg``. ``defaults`` are the score and the IoU, if it omits them."""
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
