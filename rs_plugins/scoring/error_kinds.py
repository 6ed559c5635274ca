"""Where detections and labels disagree, and in what way."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import best_matches, overlaps

KINDS = FOUND, MISSED, FALSE, WRONG_CLASS, DUPLICATE, LOOSE = (
    "found", "missed", "false", "wrong_class", "duplicate", "loose",
)  # fmt: skip
# With less overlap than this, two boxes are of different things.
LEAST_IOU = 0.1


@dataclass(frozen=True)
class ErrorCases:
    """A row for each detection, and one for each label that no detection answers."""

    kinds: np.ndarray
    detections: np.ndarray
    """A row of the detections, or -1."""
    labels: np.ndarray
    """A row of the labels, or -1."""
    iou: np.ndarray


def _partners(found: Objects, truth: Objects, by_class: bool) -> tuple[np.ndarray, np.ndarray]:
    return best_matches(found.quads, found.labels * by_class, truth.quads, truth.labels * by_class)


class Matching(NamedTuple):
    """One image's detections and labels, as shapes whose overlap can be compared."""

    found: Objects
    truth: Objects
    """Those that the score ignores are marked as difficult."""
    partners: np.ndarray
    """For each detection, the row of the label that the score credits it with, or -1."""
    iou_threshold: float


def classify_errors(matching: Matching) -> ErrorCases:
    """Each label is in one case, and in a second only if a duplicate lies on it.

    A difficult label is never missed, and a detection of one is in no case.
    """
    found, truth, partners, match_iou = matching
    is_found, partners = partners >= 0, partners.copy()
    kinds, overlap = np.where(is_found, FOUND, FALSE).astype(object), np.zeros(len(found))
    overlap[is_found] = overlaps(found.quads[is_found], truth.quads[partners[is_found]])
    is_free, best_first = ~np.isin(np.arange(len(truth)), partners), found.ranking

    def pair(kind: str, by_class: bool, least: float, wanted: np.ndarray) -> None:
        rows, among = best_first[kinds[best_first] == FALSE], np.flatnonzero(wanted)
        nearest, iou = _partners(found[rows], truth[among], by_class)
        rows, chosen, iou = rows[iou > least], among[nearest[iou > least]], iou[iou > least]
        first = slice(None) if kind == DUPLICATE else np.unique(chosen, return_index=True)[1]
        rows = rows[first]
        kinds[rows], partners[rows], overlap[rows] = kind, chosen[first], iou[first]
        is_free[chosen] = False

    # A detection whose best label was taken is a duplicate, even if another of its class is near.
    pair(DUPLICATE, True, match_iou, ~is_free)
    pair(WRONG_CLASS, False, match_iou, is_free)
    pair(DUPLICATE, False, match_iou, ~is_free)
    pair(LOOSE, True, LEAST_IOU, is_free)
    pair(DUPLICATE, True, LEAST_IOU, ~is_free)
    rows = np.flatnonzero(~np.append(truth.difficult, False)[partners])
    missed = np.flatnonzero(is_free & ~truth.difficult)
    return ErrorCases(
        np.append(kinds[rows], [MISSED] * len(missed)),
        np.append(rows, np.full(len(missed), -1)),
        np.append(partners[rows], missed),
        np.append(overlap[rows], np.zeros(len(missed))),
    )


def support_for(truth: Objects, everything: Objects) -> np.ndarray:
    """For each label, the score of the box of its class that lies best on it, however doubtful."""
    nearest, iou = _partners(truth, everything, True)
    return np.where(iou > LEAST_IOU, np.append(everything.scores, 0)[nearest], 0)
