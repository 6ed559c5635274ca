"""Error analysis: sorting detections and labels into hits, misses and kinds of false positive."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_matches, overlaps

KINDS = FOUND, MISSED, FALSE, WRONG_CLASS, DUPLICATE, LOOSE = (
    "found", "missed", "false", "wrong_class", "duplicate", "loose",
)  # fmt: skip
# Boxes that overlap by less than this are taken to be of different objects.
MIN_IOU = 0.1


@dataclass(frozen=True)
class ErrorCases:
    """One row for each detection, and one for each missed label."""

    kinds: np.ndarray
    detections: np.ndarray
    """Indices into the image's detections, or -1 for a missed label."""
    labels: np.ndarray
    """Indices into the image's labels, or -1 for a detection on background."""
    iou: np.ndarray


def _nearest(found: Objects, truth: Objects, by_class: bool) -> tuple[np.ndarray, np.ndarray]:
    return best_matches(found.quads, found.labels * by_class, truth.quads, truth.labels * by_class)


class Matching(NamedTuple):
    """One image's detections and ground truth, as the scorer matched them."""

    found: Objects
    truth: Objects
    """Labels that the scorer ignores are marked as difficult."""
    matches: np.ndarray
    """For each detection, the row of the label for which it is a true positive, or -1."""
    iou_threshold: float

    def counts(self, class_count: int) -> np.ndarray:
        """``(3, classes)``: the true positives, detections and labels that the scorer counts."""
        counted = ~np.append(self.truth.difficult, False)[self.matches]
        parts = (
            self.found[counted & (self.matches >= 0)],
            self.found[counted],
            self.truth[~self.truth.difficult],
        )
        return np.stack([each.counts(class_count) for each in parts])


def classify_errors(matching: Matching) -> ErrorCases:
    """Give each detection and each missed label a kind.

    A label appears in one case, and in more only if it has duplicate detections. A difficult label
    is never missed, and the detections that match it are left out.
    """
    found, truth, matches, match_iou = matching
    is_found, matches = matches >= 0, matches.copy()
    kinds, overlap = np.where(is_found, FOUND, FALSE).astype(object), np.zeros(len(found))
    overlap[is_found] = overlaps(found.quads[is_found], truth.quads[matches[is_found]])
    is_free, best_first = ~np.isin(np.arange(len(truth)), matches), found.ranking

    def pair(kind: str, by_class: bool, min_iou: float, candidates: np.ndarray) -> None:
        """Give this kind to the remaining false positives that overlap a candidate label."""
        rows, among = (
            best_first[kinds[best_first] == FALSE],
            np.flatnonzero(candidates & ~truth.difficult),
        )
        nearest, iou = _nearest(found[rows], truth[among], by_class)
        rows, chosen, iou = rows[iou > min_iou], among[nearest[iou > min_iou]], iou[iou > min_iou]
        first = slice(None) if kind == DUPLICATE else np.unique(chosen, return_index=True)[1]
        rows = rows[first]
        kinds[rows], matches[rows], overlap[rows] = kind, chosen[first], iou[first]
        is_free[chosen] = False

    # A detection whose best label was taken is a duplicate, even if another of its class is near.
    pair(DUPLICATE, True, match_iou, ~is_free)
    pair(WRONG_CLASS, False, match_iou, is_free)
    pair(DUPLICATE, False, match_iou, ~is_free)
    pair(LOOSE, True, MIN_IOU, is_free)
    pair(DUPLICATE, True, MIN_IOU, ~is_free)
    rows = np.flatnonzero(~np.append(truth.difficult, False)[matches])
    missed = np.flatnonzero(is_free & ~truth.difficult)
    return ErrorCases(
        np.append(kinds[rows], [MISSED] * len(missed)),
        np.append(rows, np.full(len(missed), -1)),
        np.append(matches[rows], missed),
        np.append(overlap[rows], np.zeros(len(missed))),
    )


def best_match_scores(truth: Objects, found: Objects) -> np.ndarray:
    """For each label, the score of the detection of its class that overlaps it most, or 0."""
    nearest, iou = _nearest(truth, found, True)
    return np.where(iou > MIN_IOU, np.append(found.scores, 0)[nearest], 0)
